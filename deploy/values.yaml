# yaml-language-server: $schema=values.schema.json
# Set image.repository, and collectors.remoteWriteUrl or otlpUrl. docs/guides/helm.md has the steps.

# Built from the Dockerfile, for both services.
image:
  repository: ""
  tag: ""  # by default the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# A Secret of your own, with the keys allocator, metricsd and reports. Without it they are generated.
# Set it with a tool that runs `helm template`, such as Argo CD, or each sync makes new ones.
tokensSecret: ""

allocator:
  replicas: 2
  # The allocator's config file, merged over base/config/targetallocator.yaml. A list, such as
  # config.scrape_configs, replaces the one there, and so does collector_selector.
  config: {}
  # For a tool that applies no Lease, such as Argo CD: the allocator creates its own.
  createLease: false
  # No CPU limit: a throttled leader would be late to renew its Lease.
  resources:
    requests: {cpu: 200m, memory: 512Mi}
    limits: {memory: 1Gi}
  # These are added to the pod. metricsd and collectors take the same keys.
  args: []
  env: []
  volumes: []
  volumeMounts: []
  podLabels: {}
  podAnnotations: {}
  podSpec: {}  # merged over it: nodeSelector, tolerations, priorityClassName and so on

# A StatefulSet of OpenTelemetry collectors, which report each target's size to the allocator.
collectors:
  enabled: true
  remoteWriteUrl: ""  # such as http://prometheus.monitoring:9090/api/v1/write
  otlpUrl: ""         # or the base URL for OTLP/HTTP
  # Puts the pod's name on every series. If your store takes out-of-order samples, set this to
  # false, so that a target keeps its series when it moves. See docs/explanation/duplicates.md.
  externalLabel: true
  replicas: 3
  image:
    repository: otel/opentelemetry-collector-contrib
    tag: 0.165.0
    pullPolicy: IfNotPresent
  # The collector's config, merged over the chart's. For a login, say.
  config: {}
  pollSeconds: 10
  # How long a terminating pod goes on scraping while it is drained. By default it is worked out
  # from pollSeconds and the longest scrape interval in allocator.config.
  preStopSeconds: null
  # Cluster-wide rights, for targets that check the pod's token, such as kubelets. With none, the
  # pod has no token.
  rules: []
  resources:
    requests: {cpu: 200m, memory: 1Gi}
    limits: {memory: 1Gi}

# Reads sizes from your store. You need it for collectors that send no reports, or for schedulers.
metricsd:
  enabled: false
  prometheusUrl: ""  # such as http://prometheus.monitoring:9090
  replicas: 2
  # More pipelines, as text by file name. Outside the cluster, the network policy allows only the port
  # of prometheusUrl: for a Datasource there on another port, add a NetworkPolicy of your own.
  files: {}
  # Follows the Datasources, Knowledges and Pipelines of a namespace. Without it, the pod has no token.
  watch:
    enabled: true
    namespace: ""    # by default the release's
    allowedUrls: []  # what those Datasources may call, besides prometheusUrl
    secrets: []      # the names of the Secrets there that metricsd may read
  # The emptyDir for records of decisions. The pod is evicted past it, so allow over twice --decisions-max-size.
  stateSizeLimit: 1Gi
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

# Scales the collectors to the number that the allocator advises.
autoscaling:
  enabled: false
  kind: ScaledObject  # KEDA's; or HorizontalPodAutoscaler, which needs an external metrics adapter
  # These four become steelyard.sizing.
  targetLoad: null  # samples per scrape for each collector
  spare: 1
  min: 2
  max: 20
  kedaNamespace: keda  # the network policy admits it
  # One pod goes at a time, so that the rest take over its targets before the next.
  behavior:
    scaleDown:
      policies: [{type: Pods, value: 1, periodSeconds: 300}]

# The allocator is given the rights that allocator.config needs. These add to them.
rbac:
  allDiscovery: false   # what any role reads; monitors that attach nodes' metadata need it
  # Where it may get the Secrets and ConfigMaps that monitors name. It may also watch Secrets in those
  # that are among prometheus_cr.secret_namespaces, which is by default the collectors' namespace.
  secretNamespaces: []

networkPolicy:
  enabled: true
  # They may call both services and scrape every pod, as may those labelled steelyard.dev/client=true.
  clientNamespaces: []

# For the Prometheus operator. Give them the labels that your Prometheus selects by.
podMonitor: {enabled: false, labels: {}}
alerts: {enabled: false, labels: {}}

# A ConfigMap, for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
