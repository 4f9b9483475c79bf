# For a service that is bound beyond loopback, as in compose.yaml. Paths start from this file.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: mlmc-stream
    authorization:
      credentials_file: token
    static_configs:
      - targets: ["optimizer:8750"]
