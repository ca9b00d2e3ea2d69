"""Text that is not English: a translation of a record, or a cipher."""
