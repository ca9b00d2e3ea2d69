{{- /* What the installer and the broker share. Both make sandboxes. */ -}}
{{- define "flowseal.container" -}}
image: {{ .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  readOnlyRootFilesystem: true
  # The kernel mounts a sandbox's own /proc only where no part of the present one is covered.
  procMount: Unmasked
resources: {{ toJson .Values.resources }}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - {name: state, mountPath: /var/lib/flowseal}
  - {name: tmp, mountPath: /tmp}
  - {name: policy, mountPath: /run/flowseal/policy, readOnly: true}
  - {name: tls, mountPath: /run/flowseal/tls, readOnly: true}
  {{- if .Values.sharedSecret }}
  - {name: secrets, mountPath: /run/flowseal/secrets, readOnly: true}
  {{- end }}
  {{- if .Values.people }}
  - {name: people, mountPath: /run/flowseal/people, readOnly: true}
  {{- end }}
  {{- range .Values.volumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end -}}
