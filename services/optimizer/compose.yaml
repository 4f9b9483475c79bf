# The service, Prometheus and Grafana, each reachable from this machine alone.
name: mlmc-stream

services:
  optimizer:
    build:
      context: ../..
      dockerfile: services/optimizer/Dockerfile
    command: [serve, --state, /var/lib/mlmc-stream, --host, 0.0.0.0]
    environment:
      MLMC_STREAM_TOKEN: ${MLMC_STREAM_TOKEN:?Set it to a long random string}
    ports: ["127.0.0.1:8750:8750"]
    volumes:
      - state:/var/lib/mlmc-stream
      - kernels:/var/cache/mlmc-stream
    init: true
    cap_drop: [ALL]
    stop_grace_period: 30s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.compose.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    secrets:
      - {source: token, target: /etc/prometheus/token}
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.2.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?Set it to a password for the user admin}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      PROMETHEUS_URL: http://prometheus:9090
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../../dashboards/provisioning:/etc/grafana/provisioning:ro
      - ../../dashboards/json:/etc/grafana/mlmc-stream:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

secrets:
  token:
    environment: MLMC_STREAM_TOKEN

volumes:
  state:
  kernels:
  prometheus:
  grafana:
