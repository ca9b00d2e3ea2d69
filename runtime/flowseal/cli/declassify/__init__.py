"""`flowseal declassify`: rows in, verdicts out, with no broker."""
