# Lowtide on one host. See docs/deployment.md.
# Kafka and Redis have passwords but no encryption here, so their ports must stay on loopback.
name: lowtide

x-logging: &logging
  driver: local # Rotates, unlike the default.

x-lowtide: &lowtide
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  environment: &environment
    LOWTIDE_KAFKA: kafka:19092
    LOWTIDE_KAFKA_TLS: "false"
    LOWTIDE_KAFKA_MECHANISM: PLAIN
    LOWTIDE_KAFKA_USER: lowtide
    LOWTIDE_KAFKA_PASSWORD_FILE: /passwords/kafka
    LOWTIDE_REDIS: redis://redis:6379
    LOWTIDE_REDIS_USER: lowtide
    LOWTIDE_REDIS_PASSWORD_FILE: /passwords/redis
    LOWTIDE_PREFIX: &prefix ${LOWTIDE_PREFIX:-lowtide}
    LOWTIDE_HASH_KEY: &hash_key ${LOWTIDE_HASH_KEY:-}
    LOWTIDE_STUDY: /study/study.toml
    LOWTIDE_METRICS_HOST: 0.0.0.0 # For Prometheus. The port is not published.
    LOWTIDE_METRICS_PORT: 9100
    REQUESTS_CA_BUNDLE: ${REQUESTS_CA_BUNDLE:+/ca-bundle.pem}
  volumes:
    - &study
      type: bind
      source: ${LOWTIDE_STUDY_DIR:-./deploy/study}
      target: /study
      read_only: true
    - &authorities
      type: bind
      source: ${REQUESTS_CA_BUNDLE:-/dev/null}
      target: /ca-bundle.pem
      read_only: true
    - &passwords passwords:/passwords:ro
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: *logging

x-service: &service
  <<: *lowtide
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    init: { condition: service_completed_successfully }
  healthcheck: &healthcheck
    test: [CMD, python, -c, &get "import sys, urllib.request as r; r.urlopen(sys.argv[1])", "http://127.0.0.1:9100/healthz"]
    interval: 10s
    timeout: 5s
    retries: 3
    start_period: 60s

services:
  # Makes the passwords once, and gives the host's folders below to the owner of this file.
  setup:
    <<: *lowtide
    entrypoint: ["python", "-m", "lowtide.local.compose"]
    command: ["/passwords"]
    restart: "no"
    user: "0:10001"
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER]
    network_mode: none
    working_dir: /host
    volumes:
      - passwords:/passwords
      - ./docker-compose.yml:/host/docker-compose.yml:ro
      - ./.lowtide:/host/.lowtide
      - ./lowtide-files:/host/lowtide-files
      - ${LOWTIDE_BACKUP_DIR:-./lowtide-backups}:/host/lowtide-backups
    environment:
      LOWTIDE_PREFIX: *prefix
      LOWTIDE_HASH_KEY: *hash_key
      LOWTIDE_TOKEN_KEY: &token_key ${LOWTIDE_TOKEN_KEY:-}

  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    stop_grace_period: 60s
    ports: ["127.0.0.1:9092:9092"]
    depends_on: &after_setup
      setup: { condition: service_completed_successfully }
    group_add: ["10001"] # To read the passwords.
    volumes:
      # The image gives this folder to its own user, and a new volume inherits that.
      - kafka:/var/lib/kafka/data
      # The image begins with the server.properties there, which puts SASL on every listener.
      - passwords:/mnt/shared/config:ro
    # Setting any property discards the image's defaults, so all of KRaft's are here.
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      # With no replica, only the disk can keep an acknowledged record through a power cut.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
      # Ten years. By default a subscriber that is off for a week loses its place.
      KAFKA_OFFSETS_RETENTION_MINUTES: 5256000
      # So that the files of purged records go within seconds.
      KAFKA_LOG_INITIAL_TASK_DELAY_MS: 2000
      KAFKA_LOG_RETENTION_CHECK_INTERVAL_MS: 2000
      KAFKA_LOG_CLEANER_BACKOFF_MS: 2000
      KAFKA_LOG_SEGMENT_DELETE_DELAY_MS: 1000
      # Any value takes the place of the image's own, which starts JMX with no password.
      KAFKA_JMX_OPTS: -XX:+DisableAttachMechanism
    healthcheck:
      test:
        - CMD
        - /opt/kafka/bin/kafka-topics.sh
        - --bootstrap-server=kafka:19092
        - --command-config
        - /mnt/shared/config/client.properties
        - --list
      interval: 15s
      timeout: 15s
      retries: 5
      start_period: 60s
    logging: *logging

  redis:
    image: redis:8.2
    restart: unless-stopped
    depends_on: *after_setup
    command: >-
      redis-server /passwords/redis.conf
      --appendonly yes --appendfsync always --save "" --maxmemory-policy noeviction
      --crash-log-enabled no
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data", *passwords]
    healthcheck:
      # It answers LOADING, not PONG, until it has read its log back.
      test:
        - CMD-SHELL
        - REDISCLI_AUTH=$$(cat /passwords/redis) redis-cli --user lowtide ping | grep -q PONG
      interval: 5s
      timeout: 5s
      retries: 5
      start_period: 120s
    logging: *logging

  init:
    <<: *lowtide
    command: ["init"]
    volumes: &archive_volumes [*study, *authorities, *passwords, &archive "archive:/archive"]
    environment: &archive_environment
      <<: *environment
      LOWTIDE_ARCHIVE: /archive
    restart: "no"
    depends_on:
      kafka: { condition: service_healthy }
      redis: { condition: service_healthy }

  worker:
    <<: *service
    command: ["worker"]
    # So that what `run --rm worker backup FILE` or `export` writes outlasts the container.
    working_dir: /files
    volumes: [*study, *authorities, *passwords, *archive, &files "./lowtide-files:/files"]
    environment:
      <<: *archive_environment
      LOWTIDE_BACKUP_KEY: &backup_key ${LOWTIDE_BACKUP_KEY:-}

  classify:
    <<: *service
    command: ["classify"]

  serve:
    <<: *service
    # Every interface of the container. The host offers it on loopback only, to a TLS proxy.
    command: ["serve", "--host", "0.0.0.0"]
    ports: ["127.0.0.1:8000:8000"]
    volumes: *archive_volumes
    # The variables that recipients name as env:NAME. `serve` says so when the notifier is down.
    env_file: &recipients [{ path: notify.env, required: false }]
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, *get, "http://127.0.0.1:8000/healthz"]
    environment:
      <<: *archive_environment
      LOWTIDE_TOKEN_KEY: *token_key
      LOWTIDE_GOOGLE_CLIENT_SECRET: &google ${LOWTIDE_GOOGLE_CLIENT_SECRET:-}
      LOWTIDE_GATEWAY_TOKEN: &gateway_token ${LOWTIDE_GATEWAY_TOKEN:-}
      LOWTIDE_AWARE_KEY: &aware_key ${LOWTIDE_AWARE_KEY:-}
      LOWTIDE_DEVICES: &devices ${LOWTIDE_DEVICES:-} # As the container sees it: /study/devices.csv.
      FORWARDED_ALLOW_IPS: ${FORWARDED_ALLOW_IPS:-127.0.0.1} # The proxy, as the container sees it.
      LOWTIDE_CONSOLE_URL: &console ${LOWTIDE_CONSOLE_URL:-http://127.0.0.1:8000}

  archive:
    <<: *service
    command: ["archive"]
    working_dir: /files
    volumes:
      - *study
      - *authorities
      - *passwords
      - *archive
      - *files
      - ${LOWTIDE_BACKUP_DIR:-./lowtide-backups}:/backups # For the study file's [backup] folder.
    environment:
      <<: *archive_environment
      LOWTIDE_BACKUP_KEY: *backup_key
      # Only to put them in backups.
      LOWTIDE_TOKEN_KEY: *token_key
      LOWTIDE_GATEWAY_TOKEN: *gateway_token
      LOWTIDE_AWARE_KEY: *aware_key
      LOWTIDE_DEVICES: *devices

  notifier:
    <<: *service
    command: ["notify"]
    env_file: *recipients
    environment:
      <<: *environment
      LOWTIDE_CONSOLE_URL: *console

  connect:
    <<: *service
    command: ["connect"]
    environment:
      <<: *environment
      LOWTIDE_TOKEN_KEY: *token_key
      LOWTIDE_GOOGLE_CLIENT_SECRET: *google
      LOWTIDE_REDCAP_TOKEN: ${LOWTIDE_REDCAP_TOKEN:-}
      LOWTIDE_AWARE_DATABASE_PASSWORD: ${LOWTIDE_AWARE_DATABASE_PASSWORD:-}
      LOWTIDE_DEVICES: *devices

  demo:
    <<: *lowtide
    profiles: [demo]
    command: ["demo", "--send"]
    restart: "no"
    depends_on:
      worker: { condition: service_healthy }

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    logging: *logging

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [monitoring]
    restart: on-failure:3
    ports: ["127.0.0.1:3000:3000"]
    # Without a password Grafana would use its default. Compose's own `:?` ignores profiles.
    entrypoint:
      - sh
      - -c
      - ': "$${GF_SECURITY_ADMIN_PASSWORD:?Set LOWTIDE_GRAFANA_PASSWORD.}"; exec /run.sh'
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${LOWTIDE_GRAFANA_PASSWORD:-}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes: ["./deploy/grafana:/etc/grafana/provisioning:ro", "grafana:/var/lib/grafana"]
    logging: *logging

volumes:
  kafka:
  redis:
  archive:
  passwords:
  prometheus:
  grafana:
