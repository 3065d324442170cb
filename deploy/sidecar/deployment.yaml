# An engine with a daemon of its own in the pod, over a Unix socket. Kubernetes 1.29 or later.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: engine
spec:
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
          args: [--cpu-threads=4, --memory=4GiB, --log-format=json, "--metrics-listen=0.0.0.0:9433"]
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
      containers:
        - name: engine
          image: vllm-with-draftd  # As deploy/compose builds it.
          args:
            - HuggingFaceTB/SmolLM2-135M-Instruct
            - '--speculative-config={"method": "draftd", "num_speculative_tokens": 8}'
          env:
            - {name: DRAFTD_SERVER, value: "unix:/run/draftd/draftd.sock"}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: socket, mountPath: /run/draftd}
      volumes:
        - {name: socket, emptyDir: {medium: Memory}}
        - {name: state, emptyDir: {}}
