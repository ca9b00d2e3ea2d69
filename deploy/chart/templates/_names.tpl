{{- define "flowseal.name" -}}
{{- $name := contains "flowseal" .Release.Name | ternary .Release.Name (printf "%s-flowseal" .Release.Name) -}}
{{- /* A StatefulSet adds 11 characters for a label that holds 63. */ -}}
{{- if gt (len $name) 52 -}}
{{- fail (printf "The name %s is over 52 characters. Choose a shorter release name." $name) -}}
{{- end -}}
{{- $name | replace "." "-" -}}
{{- end -}}

{{- define "flowseal.selector" -}}
app.kubernetes.io/name: flowseal
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "flowseal.metadata" -}}
name: {{ include "flowseal.name" . }}
labels:
  {{- include "flowseal.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}
