# Targets for allocator.yaml. Edits take effect within a second.
- targets: [127.0.0.1:9102]
  labels:
    app: ingress
    # The label under which Kubernetes discovery reports a pod's weight annotation.
    __meta_kubernetes_pod_annotation_opentelemetry_io_target_allocation_weight: "8"
- targets: [127.0.0.1:9103, 127.0.0.1:9104, 127.0.0.1:9105, 127.0.0.1:9106]
  labels: {app: shop}
- targets: [127.0.0.1:9107]
  labels: {app: shop, env: test}
