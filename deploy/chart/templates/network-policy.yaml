{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "flowseal.metadata" $ | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "flowseal.selector" $ | nindent 6 }}
  policyTypes: [Ingress, Egress]
  # To Kubernetes an empty list of peers or ports means all, so such a rule is left out.
  ingress:
    {{- with .clients }}
    - from: {{ toJson . }}
      ports: [{port: 8443}, {port: 8444}]
    {{- end }}
    {{- with .monitors }}
    - from: {{ toJson . }}
      ports: [{port: 9090}]
    {{- end }}
  egress:
    {{- with .dns }}
    - to: {{ toJson . }}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- end }}
    {{- if .database }}
    - to: {{ toJson .database }}
      ports: [{port: {{ .databasePort }}}]
    {{- end }}
    {{- with .publicPorts }}
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock: {cidr: "2000::/3"}
      ports:
        {{- range . }}
        - {port: {{ . }}}
        {{- end }}
    {{- end }}
    {{- range .egress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
