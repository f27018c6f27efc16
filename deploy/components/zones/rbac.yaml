apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: steelyard-zones
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: steelyard-zones
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: steelyard-zones}
subjects:
  - {kind: ServiceAccount, name: steelyard-allocator}
