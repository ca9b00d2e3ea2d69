"""Tables, which leak by the cell and the row."""
