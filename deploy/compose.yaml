# One broker, Redis and a worker, for trying Signalbox out. Clients on this machine use localhost:9092.
# For the gateway too, at localhost:8080, set SIGNALBOX_API_KEYS and SIGNALBOX_UPSTREAM_API_KEY and add `--profile gateway`.
name: signalbox

x-signalbox: &signalbox
  build: { context: .., dockerfile: deploy/Dockerfile }
  environment: &connection
    KAFKA_BOOTSTRAP_SERVERS: kafka:19092
    REDIS_URL: redis://redis:6379

services:
  kafka:
    image: apache/kafka:4.1.0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: ["CMD", "/opt/kafka/bin/kafka-topics.sh", "--bootstrap-server", "localhost:19092", "--list"]
      interval: 5s
      timeout: 15s
      retries: 20

  redis:
    image: redis:7-alpine

  topics:
    <<: *signalbox
    command: ["topics", "create"]
    depends_on:
      kafka: { condition: service_healthy }

  worker:
    <<: *signalbox
    command: ["worker", "--manifest", "/etc/signalbox/signalbox.toml"]
    volumes: ["./kubernetes/signalbox.toml:/etc/signalbox/signalbox.toml:ro"]
    ports: ["127.0.0.1:9464:9464"]
    restart: unless-stopped
    stop_grace_period: 20s
    depends_on:
      topics: { condition: service_completed_successfully }
      redis: { condition: service_started }

  gateway:
    <<: *signalbox
    profiles: [gateway]
    command: ["serve", "--kafka", "--manifest", "/etc/signalbox/signalbox.toml", "--host", "0.0.0.0", "--upstream", "${UPSTREAM:-https://api.openai.com/v1}"]
    environment:
      <<: *connection
      SIGNALBOX_API_KEYS: ${SIGNALBOX_API_KEYS:-}
      SIGNALBOX_UPSTREAM_API_KEY: ${SIGNALBOX_UPSTREAM_API_KEY:-}
    volumes: ["./kubernetes/signalbox.toml:/etc/signalbox/signalbox.toml:ro"]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/healthz', timeout=5)"]
    restart: unless-stopped
    stop_grace_period: 35s
    depends_on:
      worker: { condition: service_started }

volumes:
  kafka:
