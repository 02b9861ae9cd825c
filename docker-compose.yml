# docker compose up --build --scale execute=4
# Needs Docker Engine 26 or newer, for `subpath`. docs/how-to/operations.md says what has and has not been tried.
name: interlock

x-app: &app
  build: {context: ., dockerfile: ops/Dockerfile}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-login: &login
  type: volume
  source: secrets
  target: /project/logins
  read_only: true

x-stage: &stage
  <<: *app
  depends_on:
    nats: {condition: service_healthy}
  environment:
    REFUND_PROVIDER_URL: http://provider:8742
  extra_hosts: ["host.docker.internal:host-gateway"]
  stop_grace_period: 50s
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9464/readyz')"]
    interval: 10s
    start_period: 60s

services:
  prepare:
    <<: *app
    restart: "no"
    command: [python, prepare.py, /secrets]
    volumes: ["secrets:/secrets"]

  nats:
    image: nats:2.15.1-alpine
    restart: unless-stopped
    command: [-c, /etc/nats/nats.conf, --store_dir, /data, --addr, 0.0.0.0, --port, "4222", --http_port, "8222"]
    depends_on:
      prepare: {condition: service_completed_successfully}
    ports: ["127.0.0.1:4222:4222"]
    volumes:
      - nats:/data
      - ./ops/compose/nats.conf:/etc/nats/nats.conf:ro
      - {<<: *login, target: /etc/nats/secrets, volume: {subpath: nats}}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 5s
      retries: 24

  parse:
    <<: *stage
    command: [interlock, serve, parse, --http, "0.0.0.0:9464"]
    volumes:
      - {<<: *login, volume: {subpath: service.gateway}}

  check:
    <<: *stage
    command: [interlock, serve, check, --http, "0.0.0.0:9464"]
    volumes:
      - {<<: *login, volume: {subpath: service.check}}

  plan:
    <<: *stage
    command: [interlock, serve, plan, --http, "0.0.0.0:9464"]
    volumes:
      - {<<: *login, volume: {subpath: service.plan}}

  execute:
    <<: *stage
    command: [interlock, serve, execute, --http, "0.0.0.0:9464"]
    volumes:
      - {<<: *login, volume: {subpath: service.execute}}

  verify:
    <<: *stage
    command: [interlock, serve, verify, --http, "0.0.0.0:9464"]
    volumes:
      - {<<: *login, volume: {subpath: service.verify}}

  commit:
    <<: *stage
    command: [interlock, serve, commit, --http, "0.0.0.0:9464"]
    volumes:
      - {<<: *login, volume: {subpath: service.commit}}
      - signing:/project/signing
      - outbox:/project/.interlock

  console:
    <<: *app
    command: [interlock, console, --host, 0.0.0.0, --port, "8480"]
    depends_on:
      parse: {condition: service_healthy}
    ports: ["127.0.0.1:8480:8480"]
    volumes:
      - {<<: *login, volume: {subpath: principals}}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8480/healthz')"]
      interval: 10s
      start_period: 30s

  # The example's stand-in for a payment provider.
  provider:
    <<: *app
    command: [python, provider.py, "0.0.0.0:8742"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8742/v1/refunds')"]
      interval: 10s

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./ops/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10s

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    depends_on: [prometheus]
    environment:
      # Anyone on this machine may look, and nobody may sign in. Metrics hold no run's values.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/pipeline.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./ops/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./ops/grafana/dashboards:/etc/grafana/dashboards:ro
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 10s

volumes:
  secrets:
  nats:
  signing:
  outbox:
  prometheus:
