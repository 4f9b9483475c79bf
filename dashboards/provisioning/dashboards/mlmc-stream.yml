apiVersion: 1
providers:
  - name: mlmc-stream
    folder: mlmc-stream
    type: file
    options:
      path: /etc/grafana/mlmc-stream
