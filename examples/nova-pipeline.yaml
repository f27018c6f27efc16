# yaml-language-server: $schema=../schemas/metricsd.json
# Places virtual machines on the host with the most idle CPU, and on none that is under IRQ
# pressure. Both queries read node-exporter's metrics. Put your own hosts in the mapping, then try:
#
#   steelyard-metricsd --config-file examples/nova-pipeline.yaml --prometheus-url URL --once
#
# The idle query divides two averages over different modes. It keeps the order of hosts, but is not
# the idle share, and goes below 0 on a busy host. idle-cpu.yaml has a query that stays within 0..1.
apiVersion: cortex.cloud/v1alpha1
kind: Datasource
metadata:
  name: node-cpu-idle-ratio
spec:
  schedulingDomain: nova
  type: prometheus
  prometheus:
    query: |
      1 - (
        avg by (instance) (rate(node_cpu_seconds_total{mode!="idle"}[5m]))
        /
        avg by (instance) (rate(node_cpu_seconds_total[5m]))
      )
    alias: node_cpu_idle_ratio
    type: generic
---
# yaml-language-server: $schema=../schemas/metricsd.json
apiVersion: cortex.cloud/v1alpha1
kind: Datasource
metadata:
  name: node-irq-pressure-filter
spec:
  schedulingDomain: nova
  type: prometheus
  prometheus:
    query: |
      rate(node_pressure_irq_stalled_seconds_total[5m]) > 0.005
    alias: node_irq_pressure
    type: generic
---
# yaml-language-server: $schema=../schemas/metricsd.json
apiVersion: cortex.cloud/v1alpha1
kind: Knowledge
metadata:
  name: prometheus-to-nova-mapping
spec:
  schedulingDomain: nova
  mapping:
    "10.0.0.5:9100": compute-node-01
    "10.0.0.6:9100": compute-node-02
    "10.0.0.7:9100": compute-node-03
    "10.0.0.8:9100": compute-node-04
---
# yaml-language-server: $schema=../schemas/metricsd.json
apiVersion: cortex.cloud/v1alpha1
kind: Pipeline
metadata:
  name: nova-external-scheduler
spec:
  schedulingDomain: nova
  type: filter-weigher
  filters:
  - name: generic
    params:
      datasource: node-irq-pressure-filter
      maxExcluded: 0.5
      mapping:
        label: "instance"
        knowledgeRef: "prometheus-to-nova-mapping"
        transform: "{{ trimSuffix \":9100\" .instance }}"
  weighers:
  - name: generic
    weight: 1.0
    params:
      datasource: node-cpu-idle-ratio
      mapping:
        knowledgeRef: "prometheus-to-nova-mapping"
