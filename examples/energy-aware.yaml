# yaml-language-server: $schema=../schemas/metricsd.json
# Prefers the host that does the most work per watt, until it is 80% busy.
#
# The host that draws least is usually an idle one, and waking it costs more than adding to one that
# is already working. Busy CPUs per watt puts idle hosts last, and efficient ones first.
# Power comes from node-exporter's rapl collector, which must be allowed to read /sys/class/powercap.
apiVersion: steelyard.dev/v1
kind: Datasource
metadata:
  name: busy-cpus-per-watt
spec:
  prometheus:
    # There is one package counter per socket, and joules per second are watts.
    query: |
      sum by (instance) (1 - rate(node_cpu_seconds_total{mode="idle"}[5m]))
      /
      sum by (instance) (rate(node_rapl_package_joules_total[5m]))
---
# yaml-language-server: $schema=../schemas/metricsd.json
apiVersion: steelyard.dev/v1
kind: Datasource
metadata:
  name: nearly-full
spec:
  prometheus:
    query: avg by (instance) (rate(node_cpu_seconds_total{mode="idle"}[5m])) < 0.2
---
# yaml-language-server: $schema=../schemas/metricsd.json
apiVersion: steelyard.dev/v1
kind: Pipeline
metadata:
  name: energy-aware
spec:
  schedulingDomain: nova
  filters:
  - name: generic
    params:
      datasource: nearly-full
      soft: true
      maxExcluded: 0.9             # high, since packing fills most hosts on purpose
      mapping: {transform: "{{ .instance | stripPort | stripDomain }}"}
  weighers:
  - name: generic
    params:
      datasource: busy-cpus-per-watt
      mapping: {transform: "{{ .instance | stripPort | stripDomain }}"}
