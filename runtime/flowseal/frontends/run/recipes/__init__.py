"""What a known client needs inside `flowseal run`. Each TOML file here is one client's recipe."""
