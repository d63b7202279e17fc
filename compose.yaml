# POSTGRES_PASSWORD=... PROJECT=path/to/project docker compose up --build
name: agentserver

x-agentserver: &agentserver
  build:
    context: .
    args:
      PROJECT: ${PROJECT:-examples/agent}
  env_file:
    - path: ${PROJECT:-examples/agent}/${ENV_FILE:-.env}
      required: false
  environment:
    DATABASE_URI: postgresql://agentserver:${POSTGRES_PASSWORD:?choose one, in letters and digits}@postgres/agentserver
    REDIS_URI: redis://redis/0
    AGENTSERVER_PULSE_FILE: /tmp/pulse
  init: true
  restart: unless-stopped
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

x-check: &check
  interval: 15s
  timeout: 10s
  start_period: 60s

services:
  migrate:
    <<: *agentserver
    command: [migrate]
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy

  api:
    <<: *agentserver
    command: [api, --host, 0.0.0.0]
    ports: ["127.0.0.1:${API_PORT:-2024}:2024"]
    stop_grace_period: 15s
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:2024/ok')"]

  worker:
    <<: *agentserver
    command: [worker]
    stop_grace_period: 200s # Longer than BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS.
    healthcheck: &pulse
      <<: *check
      test: [CMD-SHELL, "find /tmp/pulse -mmin -1 | grep -q ."]

  scheduler:
    <<: *agentserver
    command: [scheduler]
    stop_grace_period: 30s
    healthcheck: *pulse

  postgres:
    image: pgvector/pgvector:pg18
    command: [postgres, -c, default_toast_compression=lz4]
    environment:
      POSTGRES_USER: agentserver
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, agentserver]
      interval: 2s
      retries: 30

  redis:
    image: valkey/valkey:8
    command: [valkey-server, --save, ""] # Nothing in it needs to survive.
    restart: unless-stopped
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 2s
      retries: 30

volumes:
  postgres:
