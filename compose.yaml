# A trial on one machine: the tables of `shop` are copied to `warehouse` through Kafka.
name: streamer

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-trial}
      POSTGRES_DB: shop
    volumes:
      - ./deploy/compose/shop.sql:/docker-entrypoint-initdb.d/1-shop.sql:ro
      - ./deploy/compose/warehouse.sql:/docker-entrypoint-initdb.d/2-warehouse.sql:ro
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which the server opens only once the scripts above have run.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]
      interval: 2s
      retries: 30

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  streamer:
    build: .
    environment:
      KAFKA_BOOTSTRAP: kafka:9092
      SOURCE_URL: postgresql://postgres:${POSTGRES_PASSWORD:-trial}@postgres/shop
      TARGET_URL: postgresql://postgres:${POSTGRES_PASSWORD:-trial}@postgres/warehouse
    volumes:
      - ./deploy/base/streamer.yaml:/app/streamer.yaml:ro
    ports:
      - 127.0.0.1:8080:8080
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
      kafka: {condition: service_healthy}

volumes:
  postgres:
  kafka:
