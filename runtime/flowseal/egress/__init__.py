"""What a sandbox can reach: names, the relay, and the refusal of everything else."""
