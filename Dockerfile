# Builds Waypost from source:
#
#   docker build -t waypost:0.1.0 .
#
# Or packs a binary that is already built. DIR holds bin/waypost and, in lib/, any shared
# libraries that it needs beyond Debian 12's own:
#
#   docker build -t waypost:0.1.0 --build-arg BINARY=prebuilt --build-context files=DIR .
ARG BINARY=compiled

FROM rust:1.95-bookworm AS compiled
RUN apt-get update && apt-get install -y --no-install-recommends libclang-dev
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked -p waypost \
    && install -D --strip target/release/waypost /out/usr/local/bin/waypost \
    && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ca-certificates.crt

FROM scratch AS prebuilt
COPY --from=files / /out/usr/local/

FROM ${BINARY} AS binary

# The chart's jobs need a shell.
FROM debian:bookworm-slim
COPY --from=binary /out/ /
RUN ldconfig \
    && waypost --version \
    && groupadd --gid 10001 waypost \
    && useradd --uid 10001 --gid 10001 --no-log-init --home-dir /var/lib/waypost waypost \
    && install -d -o waypost -g waypost /var/lib/waypost
USER 10001:10001
WORKDIR /var/lib/waypost
ENV WAYPOST_DATA_DIR=/var/lib/waypost/data \
    WAYPOST_LISTEN=0.0.0.0:7400 \
    WAYPOST_PEER_LISTEN=0.0.0.0:7401
EXPOSE 7400 7401
ENTRYPOINT ["waypost"]
CMD ["serve"]
