# Scrapes a broker on the same host. docs/operations.md has the steps.
global:
  # Grafana's data source has the same figure as its timeInterval.
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The alerts on `up` and `process_*` select this name.
  - job_name: sapwood
    static_configs:
      - targets: ["127.0.0.1:9308"]
