apiVersion: 1

datasources:
  - name: Prometheus (sapwood)
    uid: sapwood-prometheus
    type: prometheus
    access: proxy
    # From Grafana's environment, such as http://127.0.0.1:9090.
    url: ${PROMETHEUS_URL}
    jsonData:
      # The scrape interval, from which Grafana works out $__rate_interval.
      timeInterval: 15s
