# vLLM on the machine's first GPU, with a daemon on the CPU beside it.
#
#   MODEL=Qwen/Qwen3-8B docker compose -f deploy/compose/compose.yaml up
name: draftd
services:
  draftd:
    build:
      context: ../..
      # For a GPU of its own: `gpu`, and a reservation like the engine's.
      target: cpu
    command: [--metrics-listen=0.0.0.0:9433, --log-format=json]
    ports: ["127.0.0.1:9433:9433"]
    volumes: [socket:/run/draftd, state:/var/lib/draftd, shm:/dev/shm]
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 30s

  # It does not depend on the daemon: it serves without drafts until that is there.
  engine:
    build:
      context: ../..
      dockerfile_inline: |
        FROM vllm/vllm-openai:v0.36.0
        COPY . /tmp/draftd
        RUN pip install /tmp/draftd/client/python
    command:
      - ${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
      - '--speculative-config={"method": "draftd"}'
    environment:
      DRAFTD_SERVER: unix:/run/draftd/draftd.sock
      # Lets the worker's counters reach the engine's /metrics. It must start empty.
      PROMETHEUS_MULTIPROC_DIR: /run/metrics
    tmpfs: [/run/metrics]
    group_add: ["10001"]
    ports: ["127.0.0.1:8000:8000"]
    volumes: [socket:/run/draftd, models:/root/.cache/huggingface, shm:/dev/shm]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

volumes:
  socket:
  state:
  models:
  # The engine's own shared memory. Masking in place needs the daemon to see it too.
  shm:
    driver_opts: {type: tmpfs, device: tmpfs, o: "size=8g,mode=1777"}
