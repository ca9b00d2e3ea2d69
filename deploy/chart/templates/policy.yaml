# The name never changes, and it is mounted whole, so that running pods get an edit too. A broker
# may put a new policy in force only once every other has it in its file. With a ConfigMap for each
# policy, the first new pod would be refused for ever.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "flowseal.metadata" . | nindent 2 }}
data:
  policy.toml: {{ .Values.policy | trimPrefix "\ufeff" | toJson }}
  {{- with .Values.lock }}
  policy.lock: {{ trimPrefix "\ufeff" . | toJson }}
  {{- end }}
