{{- if .Values.metrics.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "flowseal.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "flowseal.selector" . | nindent 6 }}
  podMetricsEndpoints: [{port: monitor}]
{{- end }}
