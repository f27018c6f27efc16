# As ../keda, for a cluster that has an external metrics adapter instead. docs/guides/deploy.md has its rule.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [hpa.yaml]
