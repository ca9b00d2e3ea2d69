"""Measures how the declassifier does on translations and ciphers."""
