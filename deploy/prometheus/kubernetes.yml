# Scrapes the brokers of deploy/kubernetes, in every namespace. docs/operations.md has the steps.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: sapwood
    kubernetes_sd_configs:
      # Pods rather than endpoints, so that a broker that is not ready stays a target.
      - role: pod
    relabel_configs:
      - source_labels:
          - __meta_kubernetes_pod_label_app_kubernetes_io_name
          - __meta_kubernetes_pod_container_port_name
        regex: sapwood;metrics
        action: keep
      # A pod gets a new address whenever it is replaced, but a StatefulSet gives it the same name.
      - source_labels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_name]
        separator: /
        target_label: instance
