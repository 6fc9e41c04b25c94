apiVersion: 1

providers:
  - name: sapwood
    type: file
    folder: sapwood
    options:
      path: /var/lib/grafana/dashboards/sapwood
