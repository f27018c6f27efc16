apiVersion: apps/v1
kind: Deployment
metadata:
  name: steelyard-metricsd
  labels: &labels
    app.kubernetes.io/name: steelyard-metricsd
spec:
  replicas: 2
  selector:
    matchLabels: *labels
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8090"
    spec:
      serviceAccountName: steelyard-metricsd
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
          matchLabelKeys: [pod-template-hash]  # or an update can leave both on one node
      containers:
        - name: metricsd
          image: steelyard
          command: [steelyard-metricsd]
          args:
            - --config-file=/conf
            - --listen-addr=:8090
            - --grpc-addr=:8091
            - --grpc-token-file=/tokens/metricsd
            - --state-dir=/state
            - --watch-namespace=$(NAMESPACE)
            # The resources there may query only this server. Repeat the flag for others.
            - --allow-url=$(STEELYARD_PROMETHEUS_URL)
          env:
            # The store that the collectors write to.
            - name: STEELYARD_PROMETHEUS_URL
              value: http://prometheus.monitoring:9090
            # For the `steelyard` command, under kubectl exec.
            - name: STEELYARD_TOKEN_FILE
              value: /tokens/metricsd
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: http, containerPort: 8090}
            - {name: grpc, containerPort: 8091}
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          # It goes on answering schedulers until the Service has stopped sending them here.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /conf, readOnly: true}
            - {name: tokens, mountPath: /tokens, readOnly: true}
            - {name: state, mountPath: /state}
      volumes:
        # Records of decisions. The pod is evicted past this, so allow over twice --decisions-max-size.
        - name: state
          emptyDir: {sizeLimit: 1Gi}
        - name: config
          configMap: {name: steelyard-metricsd-config}
        - name: tokens
          secret:
            secretName: steelyard-tokens
            items:
              - {key: metricsd, path: metricsd}
---
apiVersion: v1
kind: Service
metadata:
  name: steelyard-metricsd
  labels: &labels
    app.kubernetes.io/name: steelyard-metricsd
spec:
  selector: *labels
  ports:
    - {name: http, port: 8090, targetPort: http}
    - {name: grpc, port: 8091, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: steelyard-metricsd
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: steelyard-metricsd
