# docs/deploying.md is the guide.

# Required: your build of deploy/Containerfile, with its tag or digest.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []                # [{name: registry-login}]

replicas: 2

# Required: the policy's text, as from --set-file policy=policy.toml.
policy: ""
# policy.lock from `flowseal install`, so that every broker installs the same dependencies.
lock: ""
# Runs `flowseal install` before each start. What is installed stays on the pod's volume.
install: true

# These name Secrets that you make.
database:
  secret: flowseal-database         # its key is the URL, postgresql://...
  key: url
tls:
  secret: flowseal-tls              # tls.crt and tls.key
# Each key of this Secret is the file /run/flowseal/secrets/KEY, for `file` and `ca_file`.
sharedSecret: ""
# Each key listed is the file /run/flowseal/people/ADDRESS/KEY, for a `file` with {user}.
people: []                          # [{address: ann@example.org, secret: ann, keys: [wiki]}]

# Further variables, as in a container's `env`, such as FLOWSEAL_LEASE_SECONDS or OTEL_*.
env: []
# Further volumes, for servers' data paths. One that the pods share must be mounted readOnly: a
# file keeps its label only if brokers can tell that they see one folder, which is untested across nodes.
volumes: []
volumeMounts: []

service:
  type: ClusterIP                   # TLS ends at the brokers, so a balancer must pass TCP on
  annotations: {}
  mcpPort: 443
  grpcPort: 8443

# A pod that is told to go serves for `noticeSeconds` more, while balancers learn of it.
# Calls in flight then get `seconds`, which should be your longest `call_seconds`.
drain:
  noticeSeconds: 5
  seconds: 120

# Each broker's own volume: its state folder, with servers' homes, and the installed packages.
# So a person has a home at each broker. The volume must allow idmapped mounts, as ext4, XFS
# and Btrfs do and NFS does not.
storage:
  size: 10Gi
  className: ""                     # the cluster's default

# RuntimeDefault forbids the namespaces that a sandbox is made of. Copy deploy/seccomp.json to
# /var/lib/kubelet/seccomp/flowseal.json on each node, or else use {type: Unconfined}.
seccompProfile:
  type: Localhost
  localhostProfile: flowseal.json
# A runtime's default AppArmor profile forbids mounts. On nodes with AppArmor, use
# {type: Unconfined}, or {type: Localhost, localhostProfile: NAME} for one that allows
# `userns`, `mount`, `umount` and `pivot_root`.
appArmorProfile: {}

# The broker, its declassifier and all its sandboxes count towards the limit. A pod has no cgroup to
# divide, so each sandbox's own limit is only sampled: see docs/sandbox.md.
resources:
  requests: {cpu: "1", memory: 2Gi}
  limits: {memory: 8Gi}
nodeSelector: {}
tolerations: []
podAnnotations: {}

# Each list of peers is as in a NetworkPolicy's `from` or `to`, but an empty one allows nothing.
networkPolicy:
  enabled: true
  clients:                          # may reach the two ports that ask for credentials
    - namespaceSelector: {}
    - ipBlock: {cidr: 0.0.0.0/0}
    - ipBlock: {cidr: "::/0"}
  monitors:                         # may read the metrics
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  dns:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
  database:                         # for one outside this namespace, give its ipBlock
    - podSelector: {}
  databasePort: 5432
  publicPorts: [80, 443]            # of public addresses: tools' hosts, the issuer, registries
  egress: []                        # whole rules, for custodians at private addresses

metrics:
  podMonitor: false                 # for the Prometheus operator; pods are annotated in any case
