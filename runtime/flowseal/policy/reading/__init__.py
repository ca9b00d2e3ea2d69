"""From the policy file to tables of the right shape: `source`, `profiles`, then `validation`.

`schema` lists every key, and `fields` reads their values. `problems` collects the faults of every
stage, and `lines` places them.
"""
