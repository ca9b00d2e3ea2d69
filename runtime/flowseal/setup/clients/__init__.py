"""Puts flowseal's hooks into each client's settings, and says what they leave uncovered."""
