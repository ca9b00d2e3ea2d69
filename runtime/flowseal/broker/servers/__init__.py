"""The servers: their sandboxes, secrets and definitions."""
