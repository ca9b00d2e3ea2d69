"""`flowseal eval --agentdojo`: AgentDojo's tasks and injections, replayed through a real broker."""
