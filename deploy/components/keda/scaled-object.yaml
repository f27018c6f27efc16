apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: steelyard-collector
spec:
  # Not its StatefulSet, whose count the operator would put back.
  scaleTargetRef: {apiVersion: opentelemetry.io/v1beta1, kind: OpenTelemetryCollector, name: scrapers}
  minReplicaCount: 2
  maxReplicaCount: 20
  advanced:
    horizontalPodAutoscalerConfig:
      # One pod goes at a time, so that the rest take over its targets before the next.
      behavior:
        scaleDown:
          policies: [{type: Pods, value: 1, periodSeconds: 300}]
  # There is no `fallback`, so the count stays as it is while /sizing answers 503.
  triggers:
    - type: metrics-api
      metricType: AverageValue
      metadata:
        url: http://steelyard-allocator.steelyard.svc/sizing  # add ?pool=NAME for a pool's collectors
        valueLocation: desired_collectors
        targetValue: "1"  # the advice is a number of pods, so this asks for just that many
