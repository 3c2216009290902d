# PostgreSQL and Redis have no network and no password. They are reached through sockets in volumes
# that only these services mount.
name: reid

x-reid: &reid
  build:
    context: .
    target: cpu
  init: true
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 40s
  logging:
    driver: local # It rotates its files, unlike the default.
  environment:
    REID_DATABASE_URL: postgresql://reid@/reid?host=/run/postgresql
    REID_BROKER_URL: redis+socket:///run/redis/redis.sock
    REID_MODEL: ${REID_MODEL:-}
  volumes:
    - data:/data
    - postgres-socket:/run/postgresql
    - redis-socket:/run/redis
  depends_on:
    setup:
      condition: service_completed_successfully
    postgres:
      condition: service_healthy
    redis:
      condition: service_healthy

x-worker: &worker
  <<: *reid
  healthcheck:
    test: [CMD, python, -P, -m, worker.health]
    interval: 30s
    timeout: 30s
    start_period: 2m

services:
  # Migrates, and prints an admin key if none was ever made.
  setup:
    <<: *reid
    command: [keys, first]
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy

  gateway:
    <<: *reid
    command: [serve, --host, 0.0.0.0, --port, "8000"]
    ports:
      - 127.0.0.1:${REID_PORT:-8000}:8000
    healthcheck:
      # The image has no curl, and urllib would go through any proxy that Docker passes in.
      test:
        - CMD
        - python
        - -c
        - |
          from http.client import HTTPConnection
          gateway = HTTPConnection("127.0.0.1", 8000)
          gateway.request("GET", "/ready")
          raise SystemExit(gateway.getresponse().status != 200)
      interval: 10s
      timeout: 10s
      start_period: 15m # A first start downloads and exports a model.

  worker:
    <<: *worker
    command: [worker, --queues, cpu]

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      target: cuda
    command: [worker, --queues, gpu, --concurrency, "1"]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

  postgres:
    image: postgres:17-trixie # Version 18 keeps its data in another folder.
    command:
      - postgres
      - --listen_addresses=127.0.0.1
      - --unix_socket_directories=/var/run/postgresql
      - --max_connections=200
    network_mode: none
    restart: unless-stopped
    stop_grace_period: 1m
    shm_size: 256mb
    environment:
      POSTGRES_USER: reid
      POSTGRES_DB: reid
      POSTGRES_HOST_AUTH_METHOD: trust
    volumes:
      - postgres:/var/lib/postgresql/data
      - postgres-socket:/var/run/postgresql
    healthcheck:
      # Over its own loopback: on a first start, a temporary server answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, reid]
      interval: 3s
      timeout: 5s
      start_period: 5m

  redis:
    image: redis:8
    # Nothing is saved: the database holds the jobs, and lost messages are sent again.
    command:
      [redis-server, --port, "0", --unixsocket, /data/redis.sock, --unixsocketperm, "666", --save, ""]
    network_mode: none
    restart: unless-stopped
    volumes:
      - redis-socket:/data # The one folder that the image gives to its user.
    healthcheck:
      test: [CMD, redis-cli, -e, -s, /data/redis.sock, ping]
      interval: 3s
      timeout: 5s
      start_period: 1m

volumes:
  data:
  postgres:
  postgres-socket:
  redis-socket:
