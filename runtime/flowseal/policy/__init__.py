"""The policy: what the operator wrote, checked and compiled. `load` reads top to bottom.

| Job | Where |
|---|---|
| From the file to tables of the right shape, with each fault on its line | `reading/` |
| From tables to servers; the checks across keys, flow rule 7 among them | `compiling/` |
| What the broker then uses | `model`, `routes`, `requests`, `limits`, `selectors`, `guarded` |
| People and hosts as they are written; which addresses are public | `values`, `addresses` |
| The forms in which services print their results | `formats/` |

Runs in: the broker, and commands that read the policy. Egress applies its routes and requests.
A bug here: can leak anything.
"""
