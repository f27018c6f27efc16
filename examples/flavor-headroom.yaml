# yaml-language-server: $schema=../schemas/metricsd.json
# Places a VM only where its memory is really free, and gives HANA flavors a fifth more.
# It reads node-exporter's metrics. Try it with:
#
#   steelyard rank flavor-headroom HOST... --attr flavor=hana.xl --attr memory_mb=65536
apiVersion: steelyard.dev/v1
kind: Datasource
metadata:
  name: available-memory-mb
spec:
  prometheus:
    query: min_over_time(node_memory_MemAvailable_bytes[5m]) / 1024 / 1024
---
# yaml-language-server: $schema=../schemas/metricsd.json
apiVersion: steelyard.dev/v1
kind: Pipeline
metadata:
  name: flavor-headroom
spec:
  schedulingDomain: nova
  filters:
  - name: generic
    id: hana-headroom
    when: {flavor: "hana.*"}
    params:
      datasource: available-memory-mb
      subtract: {attribute: memory_mb, factor: 1.2}
      exclude: negative
      onMissing: exclude                # a host that does not report may have no room
      maxExcluded: 0.5                  # unless most do not report
      mapping: {transform: "{{ .instance | stripPort | stripDomain }}"}
  - name: generic
    id: room
    params:
      datasource: available-memory-mb
      subtract: {attribute: memory_mb}
      exclude: negative
      soft: true                        # other flavors may overcommit, if no host has room
      mapping: {transform: "{{ .instance | stripPort | stripDomain }}"}
