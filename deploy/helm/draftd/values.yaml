# Built from the Dockerfile, and pushed to a registry of your own.
image: draftd:0.2.0
replicas: 3
# False runs on the CPU, with either image.
gpu: true
# The daemon's --memory. Leave it room under resources.limits.memory.
memory: 8GiB
# Further flags, such as --policy=ngram.
args: []
resources:
  requests: {cpu: "4", memory: 12Gi}
  limits: {memory: 12Gi}
nodeSelector: {}
tolerations: []

# Of each daemon's volume for snapshots.
storage:
  size: 10Gi
  className: ""

# A Secret whose key credentials.json lists the callers. Installing without one takes
# allowUnauthenticated.
credentialsSecret: ""
allowUnauthenticated: false

proxy:
  image: haproxy:3.2-alpine
  replicas: 2
  # A kubernetes.io/tls Secret. TLS ends at the proxy; a network policy guards the hop behind it.
  tlsSecret: ""
  resources:
    requests: {cpu: "1", memory: 256Mi}
    limits: {memory: 1Gi}

# For the Prometheus operator.
podMonitor: false

clusterDomain: cluster.local
