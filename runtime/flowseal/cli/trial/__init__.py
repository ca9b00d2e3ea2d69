"""Ends `import` and `install`: starts each server once, and says what it lacks."""
