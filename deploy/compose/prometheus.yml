# ../prometheus/prometheus.yml, with the broker's name in the compose network, and the token.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: sapwood
    authorization:
      credentials_file: /run/token/metrics
    static_configs:
      - targets: ["sapwood:9308"]
