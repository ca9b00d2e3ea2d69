"""A stranger's words cannot steer the user's tools (flow rule 11).

| Question | Answered in |
|---|---|
| Who could have written a record? | `writers` |
| Which of a call's values steer it, and what would it destroy? | `steering` |
| Does a value stand in a text? | `tracing` |
| Must the user be asked? | `decision` |

Invariants, each held by a property test:

- No untrusted text, whatever it says, takes a question away.
- What a result only repeats of the agent's own words vouches for nothing.
- A value is vouched for only whole: no part of it does, nor anything that it is a part of.
"""
