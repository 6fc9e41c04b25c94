# From the repository's root: docker build -f deploy/Dockerfile -t sapwood .

FROM rust:1.95.0-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
# Cargo refuses a manifest whose benchmark is missing.
COPY benches benches
COPY src src
RUN cargo build --release --locked

# To use a binary that is already built, add `--build-context build=DIR`, where DIR has it as
# src/target/release/sapwood.
FROM debian:12-slim
# The commands need the authorities to reach a hosted cluster, and the health check needs curl. The
# data is in root's group, since OpenShift runs an image as an arbitrary user in that group.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 sapwood \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/sapwood --no-create-home sapwood \
    && install -d -o sapwood -g root -m 0770 /var/lib/sapwood
COPY LICENSE deploy/seccomp.json /usr/share/sapwood/
COPY --from=build /src/target/release/sapwood /usr/local/bin/

# Fallbacks, so that a mounted file and every other variable beat them.
ENV SAPWOOD_FALLBACK_LOG_DIRS=/var/lib/sapwood
ENV SAPWOOD_FALLBACK_LISTENERS=PLAINTEXT://:9092
ENV SAPWOOD_FALLBACK_METRICS_LISTEN=:9308
# A file written for Kafka may name a directory that is on no volume.
ENV SAPWOOD_FALLBACK_TEMPORARY_STORAGE=refuse
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
VOLUME /var/lib/sapwood
EXPOSE 9092 9308

# The start period allows for recovery, and ends at the first success. The route answers plain HTTP
# and needs no token, whatever guards the metrics.
HEALTHCHECK --interval=5s --timeout=5s --start-period=1h \
    CMD ["curl", "--fail", "--silent", "--show-error", "--noproxy", "*", "http://127.0.0.1:9308/readyz"]
ENTRYPOINT ["sapwood"]
CMD ["serve"]
