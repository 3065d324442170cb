# Adds a broker to compose.yaml, and has the engine use one corpus.
#
#   docker compose -f deploy/compose/compose.yaml -f deploy/compose/fleet.yaml up
#
# This broker can be reached only from this project's network. For several machines, run one broker
# with TLS and credentials, as docs/fleet.md says, and name it in DRAFTD_BROKER on each.
services:
  broker:
    image: nats:2.10-alpine
    command: [--jetstream, --store_dir=/data]
    volumes: [broker:/data]
    restart: unless-stopped

  draftd:
    environment:
      DRAFTD_BROKER: ${DRAFTD_BROKER:-nats://broker:4222}

  engine:
    environment:
      DRAFTD_CORPUS: fleet

volumes:
  broker:
