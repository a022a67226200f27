# A head, two worker nodes and a driver, on a network of their own. No port is published.
#
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32)
#   docker compose -f deploy/compose.yaml up --build --exit-code-from train
#   docker compose -f deploy/compose.yaml cp train:/runs/pong .
#
# For a GPU, add `-f deploy/compose.cuda.yaml`.
name: gmac

x-node: &node
  image: gmac-dist:cpu
  init: true
  shm_size: 2gb
  environment:
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a long random secret}

services:
  head:
    <<: *node
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: ray start --block --head --port 6379 --ray-client-server-port 10001 --include-dashboard false --num-cpus 2 --object-store-memory 1000000000
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('localhost', 10001))"]
      interval: 2s
      retries: 60

  worker:
    <<: *node
    pull_policy: never
    command: ray start --block --address head:6379 --num-cpus 2 --object-store-memory 1000000000
    deploy: { replicas: 2 }
    restart: on-failure
    depends_on:
      head: { condition: service_healthy }

  train:
    <<: *node
    pull_policy: never
    command: gmac train Pong --address ray://head:10001 --out /runs/pong --resume --target-score 18
    stop_grace_period: 30s
    volumes: [runs:/runs]
    depends_on:
      head: { condition: service_healthy }
      worker: { condition: service_started }

volumes:
  runs:
