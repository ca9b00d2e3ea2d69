"""The broker's side of the declassifier: it keeps the confined worker, and asks a hosted judge."""
