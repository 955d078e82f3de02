# Two replicas on one PostgreSQL, behind nginx. In this folder:
#   export POSTGRES_PASSWORD=$(openssl rand -hex 16)
#   docker compose up -d
#   docker compose exec one mcphub token create --name first
name: mcphub

x-replica: &replica
  build: {context: ../.., dockerfile: docs/deploy/Dockerfile}
  environment:
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
  volumes: ["./config:/etc/mcphub:ro"]
  depends_on: {postgres: {condition: service_healthy}}
  restart: unless-stopped
  stop_grace_period: 30s

services:
  one: *replica
  two: *replica

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: mcphub
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes: ["data:/var/lib/postgresql/data"]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, mcphub], interval: 2s, retries: 30}
    restart: unless-stopped

  balancer:
    image: nginx:stable
    # Loopback only, because this nginx has no certificate. Give it one before you publish the port.
    ports: ["127.0.0.1:9820:9820"]
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    depends_on: [one, two]
    restart: unless-stopped

volumes:
  data:
