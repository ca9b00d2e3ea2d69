"""`flowseal eval`: attacks and benign tasks, played through a real broker and sandboxed tools."""
