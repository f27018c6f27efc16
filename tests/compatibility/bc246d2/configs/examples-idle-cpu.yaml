# yaml-language-server: $schema=../schemas/metricsd.json
# Prefers the host with the largest share of idle CPU, and spreads a burst of placements.
# It names hosts by their scrape address: compute-01.example.org:9100 is compute-01.
apiVersion: steelyard.dev/v1
kind: Datasource
metadata:
  name: cpu-idle
spec:
  prometheus:
    query: avg by (instance) (rate(node_cpu_seconds_total{mode="idle"}[5m]))
---
# yaml-language-server: $schema=../schemas/metricsd.json
apiVersion: steelyard.dev/v1
kind: Pipeline
metadata:
  name: idle-cpu
spec:
  schedulingDomain: nova
  weighers:
  - name: generic
    params:
      datasource: cpu-idle
      scale: [0, 1]                # minmax would stretch 80% against 81% to the whole range
      mapping: {transform: "{{ .instance | stripPort | stripDomain }}"}
  # A placement is taken to cost 5% of a host, until the query's five minutes have caught up.
  placementPenalty: {amount: 0.05, window: 5m}
