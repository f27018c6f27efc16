# The OpenTelemetry operator runs Steelyard in the Target Allocator's place. This needs nothing from
# ../base. It has one replica, and measures each target by fetching it now and then.
apiVersion: opentelemetry.io/v1beta1
kind: OpenTelemetryCollector
metadata:
  name: scrapers
  namespace: monitoring
spec:
  # Set `image` if the operator's default lacks the prometheusremotewrite exporter.
  mode: statefulset
  replicas: 3
  # The allocator drains a terminating pod while it sleeps. This is enough for polls and scrapes
  # every 30 s; see "Rolls and scale-in" in docs/guides/deploy.md.
  lifecycle:
    preStop:
      sleep: {seconds: 180}
  terminationGracePeriodSeconds: 210  # the sleep, and 30 s to send what is queued
  targetAllocator:
    enabled: true
    image: registry.example/steelyard:0.2.0
    serviceAccount: scrapers-allocator
    allocationStrategy: least-weighted
    env:
      # The Service leads to the old pod until the new one is ready, so an update moves nothing.
      - name: STEELYARD_ADOPT_FROM
        value: http://scrapers-targetallocator
      - name: STEELYARD_SETTINGS
        value: |
          sampling: {enabled: true}
          weight_overrides:
            - {match: {app: kube-state-metrics}, dedicated: true}
    resources:
      requests: {cpu: 200m, memory: 512Mi}
      limits: {memory: 1Gi}
    podSecurityContext:
      runAsNonRoot: true
      seccompProfile: {type: RuntimeDefault}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities:
        drop: [ALL]
  config:
    receivers:
      prometheus:
        config:
          scrape_configs:
            - job_name: pods
              scrape_interval: 30s
              kubernetes_sd_configs:
                - role: pod
              relabel_configs:
                - action: keep
                  source_labels: [__meta_kubernetes_pod_container_port_name]
                  regex: metrics
                - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name]
                  target_label: app
    exporters:
      prometheusremotewrite:
        endpoint: http://prometheus.monitoring:9090/api/v1/write
        # Keeps a move from losing samples. Leave it out if the store takes out-of-order samples.
        external_labels:
          collector: ${env:POD_NAME}
    service:
      pipelines:
        metrics:
          receivers: [prometheus]
          exporters: [prometheusremotewrite]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: scrapers-allocator
  namespace: monitoring
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: scrapers-allocator
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: scrapers-allocator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: scrapers-allocator}
subjects:
  - {kind: ServiceAccount, name: scrapers-allocator, namespace: monitoring}
---
# With networkPolicy.enabled, the operator's own policy allows only the API server. Adoption also
# needs DNS and the old pod, and sampling needs the targets. Without it, you may leave this out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: scrapers-allocator
  namespace: monitoring
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/component: opentelemetry-targetallocator
      app.kubernetes.io/instance: monitoring.scrapers
  policyTypes: [Egress]
  egress:
    - to: [{namespaceSelector: {}}]  # every pod; add an ipBlock for those on the host's network
    - ports: [{port: 443}, {port: 6443}]
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: 5353, protocol: UDP}, {port: 5353, protocol: TCP}]
