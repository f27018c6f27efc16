# What both programs discover. No collector is given these addresses, so none is ever called.
{apiVersion: v1, kind: Namespace, metadata: {name: monitoring}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {tier: paying}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: lab}}
---
apiVersion: v1
kind: Secret
metadata: {name: login, namespace: shop}
stringData: {user: reader, password: hunter2}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop, labels: {app: web, team: sales}}
spec: {ports: [{name: metrics, port: 9100}]}
---
apiVersion: v1
kind: Service
metadata: {name: kubelet, namespace: shop, labels: {app: kubelet}}
spec: {clusterIP: None, ports: [{name: https, port: 10250}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web-1, namespace: shop, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{name: metrics, port: 9100}]
endpoints:
  - {addresses: [192.0.2.10], nodeName: node-0, targetRef: {kind: Pod, namespace: shop, name: web-0}}
  - {addresses: [192.0.2.11], nodeName: node-1, targetRef: {kind: Pod, namespace: shop, name: web-1}}
  - {addresses: [192.0.2.12], conditions: {ready: false}, targetRef: {kind: Pod, namespace: shop, name: web-2}}
  - {addresses: [192.0.2.99]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: kubelet-1, namespace: shop, labels: {kubernetes.io/service-name: kubelet}}
addressType: IPv4
ports: [{name: https, port: 10250}]
endpoints:
  - {addresses: [192.0.2.100], targetRef: {kind: Node, name: node-0}}
  - {addresses: [192.0.2.103], targetRef: {kind: Node, name: node-3}}
---
apiVersion: v1
kind: Endpoints
metadata: {name: web, namespace: shop}
subsets:
  - ports: [{name: metrics, port: 9100}]
    addresses: [{ip: 192.0.2.10, nodeName: node-0, targetRef: {kind: Pod, namespace: shop, name: web-0}}]
    notReadyAddresses: [{ip: 192.0.2.98}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: front, namespace: shop, labels: {app: web}}
spec:
  tls: [{hosts: [shop.example]}]
  rules:
    - host: shop.example
      http:
        paths: [{path: /cart, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: plain, namespace: shop, labels: {release: prod}}
spec:
  selector: {matchLabels: {app: web}}
  endpoints: [{port: metrics}]
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: full, namespace: shop, labels: {release: prod}}
spec:
  selector:
    matchExpressions:
      - {key: app, operator: In, values: [web, api]}
      - {key: app.kubernetes.io/skip, operator: DoesNotExist}
  jobLabel: team
  targetLabels: [team]
  podTargetLabels: [app.kubernetes.io/version]
  attachMetadata: {node: true}
  sampleLimit: 1000000
  labelLimit: 40
  bodySizeLimit: 10MB
  scrapeProtocols: [PrometheusProto, PrometheusText0.0.4]
  fallbackScrapeProtocol: PrometheusText0.0.4
  scrapeClassicHistograms: true
  nativeHistogramMinBucketFactor: "1.1"
  endpoints:
    - port: metrics
      interval: 15s
      scrapeTimeout: 5s
      path: /stats
      scheme: https
      params: {format: [text]}
      honorLabels: true
      honorTimestamps: false
      trackTimestampsStaleness: true
      followRedirects: false
      enableHttp2: false
      proxyUrl: http://proxy.example:3128
      noProxy: shop.example
      tlsConfig: {insecureSkipVerify: true, serverName: web, minVersion: TLS12}
      basicAuth: {username: {name: login, key: user}, password: {name: login, key: password}}
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_name], regex: web-1, action: Drop}
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
      metricRelabelings: [{action: labeldrop, regex: id}]
    - targetPort: 9100
      interval: 5s
      filterRunning: false
      authorization: {credentials: {name: login, key: password}}
    - targetPort: admin
      oauth2:
        clientId: {secret: {name: login, key: user}}
        clientSecret: {name: login, key: password}
        tokenUrl: https://login.example/token
        scopes: [metrics]
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: kubelet, namespace: monitoring, labels: {release: prod}}
spec:
  scrapeClass: mesh
  selector: {matchLabels: {app: kubelet}}
  selectorMechanism: RoleSelector
  namespaceSelector: {any: true}
  endpoints:
    - {port: https, scheme: https, bearerTokenFile: /var/run/token}
    - {port: https, scheme: https, path: /metrics/cadvisor, tlsConfig: {serverName: kubelet}}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: older-role, namespace: lab, labels: {release: prod}}
spec:
  serviceDiscoveryRole: Endpoints
  selector: {}
  namespaceSelector: {matchNames: [shop]}
  endpoints: [{port: metrics}]
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: not-selected, namespace: shop}
spec: {selector: {}, endpoints: [{port: metrics}]}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: lacks-its-secret, namespace: shop, labels: {release: prod}}
spec: {selector: {}, endpoints: [{port: metrics, authorization: {credentials: {name: gone, key: k}}}]}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: web, namespace: shop}
spec:
  selector: {matchExpressions: [{key: app, operator: NotIn, values: [db]}, {key: app, operator: Exists}]}
  jobLabel: app
  podTargetLabels: [app]
  podMetricsEndpoints:
    - {port: metrics, bearerTokenSecret: {name: login, key: password}}
    - {portNumber: 9200, interval: 2m}
    - {targetPort: 9100}
    - {}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: other-tier, namespace: lab}
spec: {selector: {}, namespaceSelector: {any: true}, podMetricsEndpoints: [{port: metrics}]}
---
apiVersion: monitoring.coreos.com/v1
kind: Probe
metadata: {name: sites, namespace: shop}
spec:
  jobName: blackbox
  module: http_2xx
  interval: 1m
  params: [{name: debug, values: ["false"]}]
  prober: {url: "prober.example:9115"}
  targets:
    staticConfig:
      static: ["https://a.example", "https://b.example/x"]
      labels: {team: sales}
      relabelingConfigs: [{sourceLabels: [instance], targetLabel: site}]
---
apiVersion: monitoring.coreos.com/v1
kind: Probe
metadata: {name: ingresses, namespace: shop}
spec:
  prober: {url: "prober.example:9115", scheme: https, path: /check}
  targets: {ingress: {selector: {matchLabels: {app: web}}}}
---
apiVersion: monitoring.coreos.com/v1alpha1
kind: ScrapeConfig
metadata: {name: static, namespace: shop}
spec:
  jobName: appliances
  metricsPath: /federate
  scheme: HTTPS
  params: {"match[]": [up]}
  enableCompression: false
  nameValidationScheme: Legacy
  nameEscapingScheme: Dots
  staticConfigs: [{targets: ["a.example:80", "b.example:80"], labels: {rack: "7"}}]
  relabelings: [{targetLabel: kind, replacement: appliance}]
---
apiVersion: monitoring.coreos.com/v1alpha1
kind: ScrapeConfig
metadata: {name: listed, namespace: shop}
spec:
  httpSDConfigs: [{url: "$LIST_URL"}]
  fileSDConfigs: [{files: ["$LIST_FILE"]}]
---
apiVersion: monitoring.coreos.com/v1alpha1
kind: ScrapeConfig
metadata: {name: nodes, namespace: shop}
spec:
  kubernetesSDConfigs: [{role: Node}]
