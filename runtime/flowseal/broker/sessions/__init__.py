"""What sessions, sandboxes, files and custodians hold (flow rules 2 and 6)."""
