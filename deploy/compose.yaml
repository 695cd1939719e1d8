# Three members on one machine, at 127.0.0.1:7400, :7410 and :7420. docs/deploying.md shows how to start them.
name: waypost

x-environment: &environment
  WAYPOST_PEERS: n1=n1:7401,n2=n2:7401,n3=n3:7401
  WAYPOST_ROOT_TOKEN_FILE: /run/secrets/root-token
  WAYPOST_CLUSTER_SECRET_FILE: /run/secrets/cluster-secret

x-member: &member
  build: ..
  restart: unless-stopped
  secrets: [root-token, cluster-secret]
  read_only: true
  cap_drop: [ALL]
  # The memory limit sets the quota: 2g gives 256 MiB.
  mem_limit: 2g
  stop_grace_period: 20s
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:7400/readyz"]
    interval: 5s
    start_period: 1m

services:
  n1:
    <<: *member
    environment:
      <<: *environment
      WAYPOST_NAME: n1
      WAYPOST_ADVERTISE: http://127.0.0.1:7400
    ports: ["127.0.0.1:7400:7400"]
    volumes: ["n1:/var/lib/waypost"]
  n2:
    <<: *member
    environment:
      <<: *environment
      WAYPOST_NAME: n2
      WAYPOST_ADVERTISE: http://127.0.0.1:7410
    ports: ["127.0.0.1:7410:7400"]
    volumes: ["n2:/var/lib/waypost"]
  n3:
    <<: *member
    environment:
      <<: *environment
      WAYPOST_NAME: n3
      WAYPOST_ADVERTISE: http://127.0.0.1:7420
    ports: ["127.0.0.1:7420:7400"]
    volumes: ["n3:/var/lib/waypost"]

volumes:
  n1:
  n2:
  n3:

secrets:
  root-token:
    file: secrets/root-token
  cluster-secret:
    file: secrets/cluster-secret
