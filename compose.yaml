# The demo's whole stack: `docker compose up`. See docs/guides/containers.md.

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Only this stack's names resolve, so a stopped service is never mistaken for a host on your
  # network. Remove this line to reach your own servers by name.
  dns: [127.0.0.1]

x-steelyard: &steelyard
  <<: *confined
  build:
    context: .
    args: [PYTHON_IMAGE, BUILDER_IMAGE, DISCOVERY_IMAGE]

x-prometheus: &prometheus
  <<: *confined
  image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
  healthcheck:
    test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
    <<: &probe-timing {interval: 3s, timeout: 30s, retries: 3, start_period: 120s}

x-collector: &collector
  <<: *prometheus
  # Prometheus expands no variable in a discovery URL, so the name is filled in here.
  entrypoint:
    - sh
    - -ec
    - |
      sed "s/COLLECTOR_NAME/$$(hostname)/" /conf/collector.yaml >/prometheus/collector.yaml
      exec prometheus --config.file=/prometheus/collector.yaml --storage.tsdb.path=/prometheus \
        --storage.tsdb.retention.time=1h --storage.remote.flush-deadline=2s
  depends_on:
    allocator: {condition: service_healthy}
    targets: {condition: service_healthy}

x-daemon-environment: &daemon-environment
  STEELYARD_GRPC_TOKEN_FILE: /run/steelyard/token
  # For the `steelyard` command, run in either daemon's container.
  STEELYARD_TOKEN_FILE: /run/steelyard/token
  STEELYARD_ALLOCATOR: allocator:8081
  STEELYARD_METRICSD: metricsd:8091
  no_proxy: "*"

services:
  allocator:
    <<: *steelyard
    command:
      - --config-file=/conf/allocator.yaml
      - --grpc-addr=:8081
      - --state-dir=/var/lib/steelyard
    environment: *daemon-environment
    ports:
      - 127.0.0.1:${ALLOCATOR_PORT:-8080}:8080
      - 127.0.0.1:${ALLOCATOR_GRPC_PORT:-8081}:8081
    volumes: [./compose:/conf:ro, token:/run/steelyard:ro, state:/var/lib/steelyard]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]
      <<: *probe-timing
    depends_on:
      token: {condition: service_completed_successfully}
      metricsd: {condition: service_started}

  metricsd:
    <<: *steelyard
    entrypoint: [steelyard-metricsd]
    command:
      - --config-file=/conf/metricsd.yaml
      - --prometheus-url=http://prometheus:9090
      - --listen-addr=:8090
      - --grpc-addr=:8091
      - --state-dir=/var/lib/steelyard
    environment: *daemon-environment
    ports:
      - 127.0.0.1:${METRICSD_PORT:-8090}:8090
      - 127.0.0.1:${METRICSD_GRPC_PORT:-8091}:8091
    volumes: [./compose:/conf:ro, token:/run/steelyard:ro, decisions:/var/lib/steelyard]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8090/readyz')"]
      <<: *probe-timing
    depends_on:
      token: {condition: service_completed_successfully}
      prometheus: {condition: service_healthy}

  # Makes the gRPC token on the first start, and exits.
  token:
    <<: *steelyard
    entrypoint:
      - sh
      - -ec
      - |
        cd /var/lib/steelyard && umask 077
        [ -s token ] || python -c 'import secrets; print(secrets.token_urlsafe())' >token
    network_mode: none
    dns: []
    volumes: [token:/var/lib/steelyard]

  prometheus:
    <<: *prometheus
    command:
      - --config.file=/conf/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --web.enable-remote-write-receiver
    ports:
      - 127.0.0.1:${PROMETHEUS_PORT:-9090}:9090
    volumes: [./compose:/conf:ro, prometheus:/prometheus]

  collector-0:
    <<: *collector
    hostname: collector-0
    volumes: [./compose:/conf:ro, collector-0:/prometheus]

  collector-1:
    <<: *collector
    hostname: collector-1
    volumes: [./compose:/conf:ro, collector-1:/prometheus]

  collector-2:
    <<: *collector
    hostname: collector-2
    volumes: [./compose:/conf:ro, collector-2:/prometheus]

  # Twelve exporters of unequal size, and four made-up compute hosts.
  targets:
    <<: *steelyard
    entrypoint: [python, -m, lab.demo_targets]
    working_dir: /demo
    environment: {no_proxy: "*"}
    volumes: [./lab:/demo/lab:ro]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9204')"]
      <<: *probe-timing

volumes:
  state:
  decisions:
  token:
  prometheus:
  collector-0:
  collector-1:
  collector-2:
