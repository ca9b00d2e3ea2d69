apiVersion: v1
kind: Service
metadata:
  {{- include "flowseal.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  # Any broker can take a session, but what its sandboxes remember is at the last one.
  sessionAffinity: ClientIP
  selector:
    {{- include "flowseal.selector" . | nindent 4 }}
  ports:
    - {name: mcp, port: {{ .Values.service.mcpPort }}, targetPort: mcp}
    - {name: grpc, port: {{ .Values.service.grpcPort }}, targetPort: grpc}
