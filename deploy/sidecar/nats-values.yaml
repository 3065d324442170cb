# For NATS's own Helm chart: three servers with JetStream, which admit only those with the token in
# the Secret draftd-broker. docs/fleet.md has the commands.
config:
  cluster:
    enabled: true
    replicas: 3
  jetstream:
    enabled: true
    fileStore:
      pvc:
        size: 10Gi  # More than twice the daemons' --broker-bytes.
  merge:
    authorization:
      token: << $TOKEN >>  # It must start with a letter, or NATS reads it as a number.
container:
  env:
    TOKEN:
      valueFrom:
        secretKeyRef: {name: draftd-broker, key: token}
podTemplate:
  topologySpreadConstraints:
    kubernetes.io/hostname: {maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
