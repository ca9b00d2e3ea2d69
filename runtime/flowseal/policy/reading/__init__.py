"""From the policy file to tables of the right shape: `source`, `profiles`, then `validation`.

`schema` lists every key. `problems` collects the faults of every stage, and `lines` places them.
"""
