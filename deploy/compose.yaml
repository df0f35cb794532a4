# The production shape on one machine, for a trial: Kafka has one broker and no passwords.
#   docker compose --file deploy/compose.yaml up --build --detach
#   docker compose --file deploy/compose.yaml exec api tenure run -- echo hello
name: tenure

x-tenure: &tenure
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true

x-service: &service
  <<: *tenure
  restart: unless-stopped
  environment:
    TENURE_KAFKA: kafka:9092
    # No TLS, since the servers' network is inside this machine and holds only the services.
    TENURE_KAFKA_TLS: "0"
    TENURE_DATABASE: postgresql://postgres@postgres/postgres?sslmode=disable
  networks: [servers]
  depends_on:
    kafka: {condition: service_healthy}
    postgres: {condition: service_healthy}

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes: [kafka:/var/lib/kafka/data]
    networks: [servers]
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 --list
      interval: 10s
      start_period: 2m

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment: {POSTGRES_HOST_AUTH_METHOD: trust}
    volumes: [postgres:/var/lib/postgresql/data]
    networks: [servers]
    healthcheck:
      test: pg_isready --host postgres
      interval: 2s
      start_period: 2m

  decision:
    <<: *service
    command: tenure serve decision --config /etc/tenure/cluster.toml
    volumes: [./cluster.toml:/etc/tenure/cluster.toml:ro]
    deploy: {replicas: 2}

  processor:
    <<: *service
    command: tenure serve processor

  # Makes the API's certificate, the key to secrets and the administrator's token, the first time.
  secrets:
    <<: *service
    restart: "no"
    working_dir: /var/lib/tenure
    command:
      - sh
      - -ec
      - |
        test -s tls.crt || openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=tenure \
          -addext subjectAltName=DNS:api,DNS:localhost -keyout tls.key -out tls.crt
        test -s secrets.key || (umask 077 && openssl rand -hex 32 >secrets.key)
        tenure serve admin-token >/dev/null
    volumes: [home:/var/lib/tenure]

  api:
    <<: *service
    command: >-
      tenure serve api --listen 0.0.0.0 --port 8443 --advertise api
      --tls-cert /var/lib/tenure/tls.crt --tls-key /var/lib/tenure/tls.key
    volumes: [home:/var/lib/tenure]
    networks: [servers, hosts]
    ports: [127.0.0.1:8443:8443]
    depends_on:
      secrets: {condition: service_completed_successfully}
    healthcheck:
      test: tenure hosts
      interval: 10s
      start_period: 2m

  # Gives the agent a token for its one host. Jobs never see the administrator's.
  enrol:
    <<: *tenure
    working_dir: /var/lib/tenure-agent
    command:
      - sh
      - -ec
      - |
        test -s token || tenure token create --host worker >token
        cp /var/lib/tenure/ca.pem .
    volumes: [home:/var/lib/tenure, agent:/var/lib/tenure-agent]
    networks: [hosts]
    depends_on:
      api: {condition: service_healthy}

  # Jobs run in this container and end with it. On real hosts use systemd/tenure-agent.service.
  agent:
    <<: *tenure
    restart: unless-stopped
    command: >-
      tenure agent --name worker --url https://api:8443 --state /var/lib/tenure-agent/state
      --token-file /var/lib/tenure-agent/token --ca-file /var/lib/tenure-agent/ca.pem
    volumes: [agent:/var/lib/tenure-agent]
    networks: [hosts]
    depends_on:
      enrol: {condition: service_completed_successfully}

networks: {servers: {}, hosts: {}}  # Jobs reach the API, and neither Kafka nor PostgreSQL.
volumes: {kafka: {}, postgres: {}, home: {}, agent: {}}
