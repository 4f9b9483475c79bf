# For a service on this machine's loopback, whose /metrics needs no token.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: mlmc-stream
    static_configs:
      - targets: ["127.0.0.1:8750"]
