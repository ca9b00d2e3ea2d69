"""Measures flowseal beside what it is compared with. Runs are interleaved; figures are medians."""
