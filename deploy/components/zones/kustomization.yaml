# Lets the allocator read the zones of nodes. Set steelyard.zones.enabled in its config too.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [rbac.yaml]
