apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "flowseal.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ include "flowseal.name" . }}
  # In order, a pod that is not ready would hold up the very upgrade that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "flowseal.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "flowseal.selector" . | nindent 8 }}
      annotations:
        flowseal/policy: {{ print .Values.policy .Values.lock | sha256sum | quote }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
        {{- range $name, $value := .Values.podAnnotations }}
        {{ quote $name }}: {{ quote $value }}
        {{- end }}
    spec:
      hostUsers: false
      automountServiceAccountToken: false
      # A service named flowseal-mcp, say, would otherwise set FLOWSEAL_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drain.noticeSeconds .Values.drain.seconds 15 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise each start would open the state folder's files to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          {{- if eq .Values.seccompProfile.type "Localhost" }} {{ toJson .Values.seccompProfile }}
          {{- else }} {{ pick .Values.seccompProfile "type" | toJson }}
          {{- end }}
        {{- with .Values.appArmorProfile }}
        appArmorProfile: {{ toJson . }}
        {{- end }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "flowseal.selector" . | nindent 14 }}
      {{- if .Values.install }}
      initContainers:
        - name: install
          args: [flowseal, install]
          {{- include "flowseal.container" . | nindent 10 }}
          env: {{ toJson .Values.env }}
      {{- end }}
      containers:
        - name: broker
          {{- include "flowseal.container" . | nindent 10 }}
          env:
            - name: FLOWSEAL_DATABASE
              valueFrom:
                secretKeyRef:
                  name: {{ quote .Values.database.secret }}
                  key: {{ quote .Values.database.key }}
            - {name: FLOWSEAL_LISTEN, value: "0.0.0.0:8443"}
            - {name: FLOWSEAL_MCP, value: "0.0.0.0:8444"}
            - {name: FLOWSEAL_MONITOR, value: "0.0.0.0:9090"}
            - {name: FLOWSEAL_TLS_CERT, value: /run/flowseal/tls/tls.crt}
            - {name: FLOWSEAL_TLS_KEY, value: /run/flowseal/tls/tls.key}
            - {name: FLOWSEAL_DRAIN_SECONDS, value: {{ quote .Values.drain.seconds }}}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 8443}
            - {name: mcp, containerPort: 8444}
            - {name: monitor, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: monitor}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          {{- with .Values.drain.noticeSeconds }}
          lifecycle:
            preStop:
              sleep: {seconds: {{ . }}}
          {{- end }}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 2Gi}
        - name: policy
          configMap: {name: {{ include "flowseal.name" . }}}
        - name: tls
          secret: {secretName: {{ quote .Values.tls.secret }}, defaultMode: 288}  # 0440
        {{- with .Values.sharedSecret }}
        - name: secrets
          secret: {secretName: {{ quote . }}, defaultMode: 288}
        {{- end }}
        {{- with .Values.people }}
        - name: people
          projected:
            defaultMode: 288
            sources:
              {{- range $person := . }}
              - secret:
                  name: {{ quote .secret }}
                  # One person's missing Secret must not keep everybody's brokers from starting.
                  optional: true
                  items:
                    {{- range .keys }}
                    - {key: {{ quote . }}, path: {{ printf "%s/%s" (lower $person.address) . | quote }}}
                    {{- end }}
              {{- end }}
        {{- end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ quote .Values.storage.size }}}
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
