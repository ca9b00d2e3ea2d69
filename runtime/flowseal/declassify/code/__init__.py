"""Source code, settings and logs, which leak by the passage."""
