x-app: &app
  build:
    context: ../..
    dockerfile: examples/deployment/Dockerfile
  environment:
    REDIS_URL: redis://redis:6379
    API_KEY: ${API_KEY:?Set API_KEY to a long random string}
    FORWARDED_ALLOW_IPS: "*" # The apps publish no port, so requests come through nginx.
  depends_on:
    redis:
      condition: service_healthy
  restart: unless-stopped
  stop_grace_period: 30s # Running calls finish. Standing streams end at once.

services:
  app1: *app
  app2: *app
  redis:
    image: redis:8-alpine
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 2s
    restart: unless-stopped
  nginx:
    image: nginx:stable-alpine
    ports: ["127.0.0.1:8443:8443"]
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
      - ./certs:/certs:ro
    depends_on: [app1, app2]
    restart: unless-stopped
