apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: steelyard-collector
spec:
  # Not its StatefulSet, whose count the operator would put back.
  scaleTargetRef: {apiVersion: opentelemetry.io/v1beta1, kind: OpenTelemetryCollector, name: scrapers}
  minReplicas: 2
  maxReplicas: 20
  # One pod goes at a time, so that the rest take over its targets before the next.
  behavior:
    scaleDown:
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
  metrics:
    - type: External
      external:
        metric: {name: steelyard_allocator_desired_collectors}
        # The advice is a number of pods, so this asks for just that many.
        target: {type: AverageValue, averageValue: "1"}
