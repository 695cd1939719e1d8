# Builds Waypost from source:
#
#   docker build -t waypost:0.2.0 .
#
# Or packs a binary that is already built. DIR holds bin/waypost and, in lib/, any shared
# libraries that it needs beyond Debian 12's own:
#
#   docker build -t waypost:0.2.0 --build-arg BINARY=prebuilt --build-context files=DIR .
ARG BINARY=compiled

FROM rust:1.95-bookworm AS compiled
RUN apt-get update && apt-get install -y --no-install-recommends libclang-dev
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked -p waypost \
    && install -D --strip target/release/waypost /out/usr/local/bin/waypost

FROM scratch AS prebuilt
COPY --from=files / /out/usr/local/

FROM ${BINARY} AS binary

# The chart's scripts need a shell, and curl to write Secrets.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/*
COPY --from=binary /out/ /
# Group 0 may write to the data's directory, because OpenShift runs an image as an arbitrary user in that group.
RUN ldconfig \
    && waypost --version \
    && groupadd --gid 10001 waypost \
    && useradd --uid 10001 --gid 10001 --no-log-init --home-dir /var/lib/waypost waypost \
    && install -d -o waypost -g 0 -m 775 /var/lib/waypost
USER 10001:10001
WORKDIR /var/lib/waypost
ENV WAYPOST_DATA_DIR=/var/lib/waypost/data \
    WAYPOST_LISTEN=0.0.0.0:7400 \
    WAYPOST_PEER_LISTEN=0.0.0.0:7401
EXPOSE 7400 7401
ENTRYPOINT ["waypost"]
CMD ["serve"]
