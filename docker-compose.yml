# The demo on Apache Kafka: docker compose up --build
# The same with three workers: DISTRIBUTED=true docker compose --profile workers up --build
# With secure aggregation beside it: docker compose --profile secure up --build
# Kafka has no authentication here, so it is published on loopback only.
services:
  kafka:
    image: apache/kafka:4.1.1
    ports:
      - "127.0.0.1:9092:9092"
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INTERNAL://kafka:19092,HOST://0.0.0.0:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  # Writes the config and the initial model, unless the volume has them.
  init:
    build: .
    command: [demo, --init-only, --dir, /data, -b, "kafka:19092"]
    volumes:
      - streamer:/data

  streamer:
    build: .
    command: [run, /data/streamer.yaml, --set, "executor.distributed=${DISTRIBUTED:-false}"]
    restart: on-failure
    volumes:
      - streamer:/data
    depends_on:
      kafka:
        condition: service_healthy
      init:
        condition: service_completed_successfully

  # Workers read the config from the volume, and keep no state.
  worker:
    profiles: [workers]
    build: .
    command: [worker, /data/streamer.yaml, --set, "executor.distributed=${DISTRIBUTED:-false}"]
    restart: on-failure:5
    deploy:
      replicas: 3
    volumes:
      - streamer:/data
    depends_on:
      kafka:
        condition: service_healthy
      init:
        condition: service_completed_successfully

  devices:
    build: .
    command: [demo, --devices-only, -b, "kafka:19092"]
    depends_on:
      streamer:
        condition: service_started

  # Makes the helper's keys in its own volume, since a copied folder is retired. The
  # pipeline's volume gets the task, the token and the certificate. A second run keeps all.
  secure-init:
    profiles: [secure]
    build: .
    command: [demo, --secure, --init-only, --dir, /data, -b, "kafka:19092", --helper-dir, /helper, --helper-address, "helper:8444"]
    volumes:
      - secure:/data
      - helper:/helper

  # In real use another organisation runs it. Here it shares no network with Kafka.
  helper:
    profiles: [secure]
    build: .
    command: [helper, serve, --dir, /helper, --task, /helper/task.json, --listen, "0.0.0.0:8444",
      --tls-cert, /helper/helper.pem, --tls-key, /helper/helper.key, --token-file, /helper/helper.token]
    restart: on-failure
    networks: [helper]
    volumes:
      - helper:/helper
    depends_on:
      secure-init:
        condition: service_completed_successfully

  secure-streamer:
    profiles: [secure]
    build: .
    command: [run, /data/streamer.yaml]
    restart: on-failure
    networks: [default, helper]
    volumes:
      - secure:/data
    depends_on:
      kafka:
        condition: service_healthy
      helper:
        condition: service_started

  # The devices read the task from the volume.
  secure-devices:
    profiles: [secure]
    build: .
    command: [demo, --secure, --devices-only, --dir, /data, -b, "kafka:19092"]
    volumes:
      - secure:/data:ro
    depends_on:
      secure-streamer:
        condition: service_started

networks:
  helper:
    internal: true

volumes:
  kafka:
  streamer:
  secure:
  helper:
