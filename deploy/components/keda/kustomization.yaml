# KEDA scales the collectors of ../../opentelemetry/collectors.yaml to the allocator's advice.
# Set steelyard.sizing in the allocator's config, and take `replicas` out of the collectors' spec.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [scaled-object.yaml]
patches:
  - target: {kind: NetworkPolicy, name: steelyard-allocator}
    patch: |
      - op: add
        path: /spec/ingress/0/from/-
        value: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: keda}}}
