# A Ray head and workers, MLflow on PostgreSQL, and an S3-compatible store. From this directory:
#   ./make-secrets.sh && docker compose up --build --detach
#   docker compose exec head searchlab sweep sahc --storage s3://searchlab
# Only MLflow's UI is published, and only on this machine's loopback.
name: searchlab

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?run ./make-secrets.sh}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?run ./make-secrets.sh}

x-s3-client: &s3-client
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-node-environment: &node-environment
  <<: *s3-client
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?run ./make-secrets.sh}

x-image: &image
  build: {context: .., dockerfile: infra/Dockerfile}
  init: true

services:
  head:
    <<: *image
    command: [searchlab, node, --head]
    environment:
      <<: *node-environment
      RAY_ADDRESS: head:6379
      MLFLOW_TRACKING_URI: http://mlflow:5000
    volumes:
      - workspace:/workspace
    shm_size: 2gb
    restart: unless-stopped
    depends_on:
      mlflow: {condition: service_healthy}

  worker:
    <<: *image
    command: [searchlab, node, --address, "head:6379"]
    environment: *node-environment
    shm_size: 2gb
    restart: unless-stopped
    depends_on: [head]

  mlflow:
    <<: *image
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --port=5000
      - --workers=1
      - --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
      - --backend-store-uri=postgresql+psycopg2://mlflow@postgres/mlflow
      - --artifacts-destination=s3://searchlab/mlflow
    environment:
      <<: *s3-client
      PGPASSWORD: ${POSTGRES_PASSWORD:?run ./make-secrets.sh}
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports:
      - 127.0.0.1:5000:5000
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:5000/health')"]
      interval: 5s
      start_period: 2m
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run ./make-secrets.sh}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 5s
      start_period: 1m
    restart: unless-stopped

  s3:
    # In versions 4.12 to 4.20, an internal reconnection loop can occupy a core and delay each request by seconds.
    image: chrislusf/seaweedfs:4.21
    # Its other servers require no key, so they listen on loopback.
    entrypoint: [weed]
    command:
      - server
      - -dir=.
      - -ip=127.0.0.1
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=1000
      - -volume.minFreeSpace=100MiB
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.iam=false
      - -s3.port.iceberg=0
    environment: *s3-keys
    working_dir: /data
    volumes:
      - s3:/data
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 1m
    restart: unless-stopped

  bucket:
    <<: *image
    command:
      - python
      - -c
      - from pyarrow import fs; fs.FileSystem.from_uri('s3://searchlab?allow_bucket_creation=true')[0].create_dir('searchlab')
    environment: *s3-client
    depends_on:
      s3: {condition: service_healthy}

volumes:
  workspace:
  postgres:
  s3:
