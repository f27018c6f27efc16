# yaml-language-server: $schema=../schemas/metricsd.json
# Avoids hosts that lose more than 0.5% of their time to interrupts. The metric needs a kernel that
# has /proc/pressure/irq, and a node-exporter that reads it. A host without it counts as healthy.
apiVersion: steelyard.dev/v1
kind: Datasource
metadata:
  name: irq-stalled
spec:
  prometheus:
    # With bool, every host has a value: 1 to exclude it, and 0 to keep it.
    query: rate(node_pressure_irq_stalled_seconds_total[5m]) > bool 0.005
---
# yaml-language-server: $schema=../schemas/metricsd.json
apiVersion: steelyard.dev/v1
kind: Pipeline
metadata:
  name: irq-pressure
spec:
  schedulingDomain: nova
  filters:
  - name: generic
    params:
      datasource: irq-stalled
      soft: true                   # if every candidate is under pressure, a slow host beats none
      maxExcluded: 0.5             # past half of the hosts, the rule or its data is probably wrong
      mapping: {transform: "{{ .instance | stripPort | stripDomain }}"}
