# Both services, two replicas each. docs/guides/deploy.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: steelyard
resources:
  - ../crds
  - allocator.yaml
  - metricsd.yaml
  - rbac.yaml
  - network-policy.yaml
# Their names get a hash, so a change rolls the pods, and a bad one stops at the first new pod.
# They must not share the Lease's name: Kustomize would add the hash to its Role's resourceNames.
configMapGenerator:
  - name: steelyard-allocator-config
    files: [config/targetallocator.yaml]
  - name: steelyard-metricsd-config
    files: [config/target-load.yaml]
