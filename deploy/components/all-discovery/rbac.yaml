apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: steelyard-discovery
rules:
  - apiGroups: [""]
    resources: [services, endpoints, nodes, namespaces]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: steelyard-discovery
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: steelyard-discovery}
subjects:
  - {kind: ServiceAccount, name: steelyard-allocator}
