apiVersion: v2
name: flowseal
description: Brokers that run agents' tools in sandboxes, and share one PostgreSQL database
version: 0.1.0
appVersion: "0.1.0"
# From 1.33, user namespaces and procMount are on by default.
kubeVersion: ">=1.33.0-0"
