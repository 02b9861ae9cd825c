# Three servers, and three replicas of every stream. Start it on empty volumes: replicas are fixed at creation.
#   docker compose -f docker-compose.yml -f ops/compose/cluster.yml up --build
x-clustered: &clustered
  environment:
    INTERLOCK_JOURNAL: nats://nats:4222,nats://nats-2:4222,nats://nats-3:4222
    INTERLOCK_REPLICAS: "3"

services:
  nats:
    command: [-c, /etc/nats/nats.conf, --store_dir, /data, --addr, 0.0.0.0, --port, "4222", --http_port, "8222",
              --server_name, n1, --cluster_name, interlock, --cluster, "nats://0.0.0.0:6222",
              --routes, "nats://nats-2:6222,nats://nats-3:6222"]
  nats-2:
    extends: {file: docker-compose.yml, service: nats}
    ports: !reset []
    command: [-c, /etc/nats/nats.conf, --store_dir, /data, --addr, 0.0.0.0, --port, "4222", --http_port, "8222",
              --server_name, n2, --cluster_name, interlock, --cluster, "nats://0.0.0.0:6222",
              --routes, "nats://nats:6222,nats://nats-3:6222"]
    volumes: ["nats-2:/data"]
  nats-3:
    extends: {file: docker-compose.yml, service: nats}
    ports: !reset []
    command: [-c, /etc/nats/nats.conf, --store_dir, /data, --addr, 0.0.0.0, --port, "4222", --http_port, "8222",
              --server_name, n3, --cluster_name, interlock, --cluster, "nats://0.0.0.0:6222",
              --routes, "nats://nats:6222,nats://nats-2:6222"]
    volumes: ["nats-3:/data"]
  parse: *clustered
  check: *clustered
  plan: *clustered
  execute: *clustered
  verify: *clustered
  commit: *clustered
  console: *clustered

volumes:
  nats-2:
  nats-3:
