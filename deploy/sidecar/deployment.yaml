# An engine with a daemon of its own in the pod, over a Unix socket. Kubernetes 1.29 or later.
# The pods share one corpus through the broker of nats-values.yaml. For one pod alone, take out
# the two flags that name it, and its Secret.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: engine
spec:
  replicas: 2
  selector:
    matchLabels: {app: engine}
  template:
    metadata:
      labels: {app: engine}
    spec:
      securityContext:
        fsGroup: 10001  # Lets both containers use the socket.
      initContainers:
        # It has no start-up or readiness probe: either would keep a healthy engine from serving.
        - name: draftd
          image: draftd:cpu
          restartPolicy: Always
          args: [--cpu-threads=4, --polling-streams=1, --memory=4GiB, --log-format=json,
                 "--metrics-listen=0.0.0.0:9433",
                 "--broker=nats://nats:4222", --broker-token-file=/etc/broker/token]
          ports:
            - {name: draftd-metrics, containerPort: 9433}
          livenessProbe:
            exec:
              command: [draftctl, "--server=unix:/run/draftd/draftd.sock", --timeout=4, health, --probe]
            initialDelaySeconds: 60
            timeoutSeconds: 5
          resources:
            requests: {cpu: "4", memory: 6Gi}
            limits: {memory: 6Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: socket, mountPath: /run/draftd}
            - {name: state, mountPath: /var/lib/draftd}
            - {name: broker, mountPath: /etc/broker, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      containers:
        - name: engine
          image: vllm-with-draftd  # As deploy/compose builds it.
          args:
            - HuggingFaceTB/SmolLM2-135M-Instruct
            - '--speculative-config={"method": "draftd"}'
          env:
            - {name: DRAFTD_SERVER, value: "unix:/run/draftd/draftd.sock"}
            - {name: DRAFTD_CORPUS, value: fleet}
            # Lets the worker's counters reach the engine's /metrics.
            - {name: PROMETHEUS_MULTIPROC_DIR, value: /run/metrics}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: socket, mountPath: /run/draftd}
            - {name: metrics, mountPath: /run/metrics}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: metrics, emptyDir: {medium: Memory}}
        # The engine's own shared memory. Masking in place needs the daemon to see it too.
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
        - {name: socket, emptyDir: {medium: Memory}}
        - {name: state, emptyDir: {}}
        - {name: broker, secret: {secretName: draftd-broker, defaultMode: 0440}}
