# What the allocator needs with config/targetallocator.yaml, and then metricsd. ../components has more.
# Kustomize gives each subject its namespace.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: steelyard-allocator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: steelyard-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [steelyard-allocator]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: steelyard-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: steelyard-lease}
subjects:
  - {kind: ServiceAccount, name: steelyard-allocator}
---
# Collectors, and the targets of the pod role.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: steelyard-pods
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: steelyard-pods
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: steelyard-pods}
subjects:
  - {kind: ServiceAccount, name: steelyard-allocator}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: steelyard-metricsd
---
# It may read no Secret until you name one: see docs/guides/metricsd-resources.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: steelyard-rules
rules:
  - apiGroups: [steelyard.dev]
    resources: [datasources, knowledges, pipelines]
    verbs: [list, watch]
  - apiGroups: [steelyard.dev]
    resources: [datasources/status, knowledges/status, pipelines/status]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: steelyard-rules
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: steelyard-rules}
subjects:
  - {kind: ServiceAccount, name: steelyard-metricsd}
