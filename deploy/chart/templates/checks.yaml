{{- /* What values.schema.json cannot word well, or would quote a password for. */ -}}
{{- if not .Values.image }}
{{- fail "image is not set. Build deploy/Containerfile, and add --set image=NAME:TAG." }}
{{- end }}
{{- if not (contains "=" .Values.policy) }}
{{- fail "policy must be the policy's text. Add --set-file policy=policy.toml." }}
{{- end }}
{{- if regexMatch "[\\x00\\x{FFFD}]" .Values.policy }}
{{- fail "policy is not UTF-8 text. Save the file as UTF-8." }}
{{- end }}
{{- if not (regexMatch "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$" .Values.database.secret) }}
{{- fail "database.secret must be the name of a Secret. Put the URL in that Secret, under the key `url`." }}
{{- end }}
{{- $seen := dict }}
{{- range .Values.people }}
{{- if hasKey $seen (lower .address) }}
{{- fail (printf "people has %s twice. Keep all of a person's keys in one Secret." (lower .address)) }}
{{- end }}
{{- $_ := set $seen (lower .address) true }}
{{- end }}
{{- range $volume := .Values.volumes }}
{{- range $.Values.volumeMounts }}
{{- if and (eq .name $volume.name) (not (or .readOnly (hasKey $volume "emptyDir") (hasKey $volume "ephemeral"))) }}
{{- fail (printf "The pods share the volume %s, and what a tool wrote there could lose its label on another node. Mount it with readOnly: true, or use an ephemeral volume." .name) }}
{{- end }}
{{- end }}
{{- end }}
