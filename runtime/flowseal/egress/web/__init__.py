"""HTTP that the broker reads: request rules at custodians, and secrets at their hosts."""
