apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "flowseal.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # While the database is away no broker is ready, and that must not pin them to their nodes.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "flowseal.selector" . | nindent 6 }}
