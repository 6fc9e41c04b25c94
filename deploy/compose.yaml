# From the repository's root: docker compose -f deploy/compose.yaml up --detach
# Nothing here asks for a password, so ports are published on loopback only.
name: sapwood

services:
  sapwood:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      # A client goes on to the address that it is told, so the host and the network need one each.
      # These are fallbacks, so that a mounted file beats them.
      SAPWOOD_FALLBACK_LISTENERS: HOST://:9092,NETWORK://:19092
      SAPWOOD_FALLBACK_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,NETWORK://sapwood:19092
      SAPWOOD_FALLBACK_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,NETWORK:PLAINTEXT
      # Needed once the broker has logins or ACLs. Prometheus always sends it.
      SAPWOOD_FALLBACK_METRICS_TOKEN_FILE: /run/token/metrics
    depends_on:
      token:
        condition: service_completed_successfully
    ports:
      - 127.0.0.1:9092:9092
      - 127.0.0.1:9308:9308
    volumes:
      - data:/var/lib/sapwood
      - token:/run/token:ro
    read_only: true
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges:true
      # The default profile refuses io_uring.
      - seccomp=./seccomp.json
    ulimits:
      nofile: 524288
    stop_grace_period: 2m
    restart: unless-stopped

  # Makes the token of the metrics, once, in a volume that only the broker and Prometheus mount.
  token:
    image: prom/prometheus:v3.5.0
    user: root
    network_mode: none
    working_dir: /run/token
    entrypoint: [sh, -c, "test -s metrics || od -An -N32 -tx1 /dev/urandom | tr -dc 0-9a-f >metrics"]
    volumes:
      - token:/run/token

  prometheus:
    image: prom/prometheus:v3.5.0
    depends_on:
      token:
        condition: service_completed_successfully
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
      - token:/run/token:ro
    restart: unless-stopped

  grafana:
    image: grafana/grafana:11.6.5
    environment:
      PROMETHEUS_URL: http://prometheus:9090
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/sapwood/overview.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/var/lib/grafana/dashboards/sapwood:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

volumes:
  data:
  prometheus:
  grafana:
  token:
