"""Kills, starves and overworks a real broker, and checks what is left."""
