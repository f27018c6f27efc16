# Clients are the pods of this namespace, and of any that has the label steelyard.dev/client=true.
# Ports under egress are the pods' own, not their Services'.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: steelyard-allocator
spec:
  podSelector: &allocators
    matchLabels: {app.kubernetes.io/name: steelyard-allocator}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {steelyard.dev/client: "true"}
      ports: [{port: 8080}]
    - from: [{podSelector: *allocators}]
      ports: [{port: 8081}]
  egress:
    - to: [{podSelector: *allocators}]
      ports: [{port: 8081}]
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: steelyard-metricsd}
      ports: [{port: 8091}]
    # The API server and DNS, which no selector can name in every cluster. 5353 is OpenShift's DNS.
    - ports: [{port: 443}, {port: 6443}]
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: 5353, protocol: UDP}, {port: 5353, protocol: TCP}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: steelyard-metricsd
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: steelyard-metricsd}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {steelyard.dev/client: "true"}
      ports: [{port: 8090}, {port: 8091}]
  egress:
    # Prometheus, the API server, and DNS.
    - ports: [{port: 9090}, {port: 443}, {port: 6443}]
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: 5353, protocol: UDP}, {port: 5353, protocol: TCP}]
