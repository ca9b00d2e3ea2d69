"""The state on PostgreSQL, which several brokers share."""
