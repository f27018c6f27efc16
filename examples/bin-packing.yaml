# yaml-language-server: $schema=../schemas/metricsd.json
# Puts a VM where it leaves the least memory over, which keeps whole hosts free for large flavors.
# It reads Placement's figures from openstack-exporter, and takes memory not to be overcommitted.
# Try it with:
#
#   steelyard rank bin-packing HOST... --attr memory_mb=65536 --explain
apiVersion: steelyard.dev/v1
kind: Datasource
metadata:
  name: unallocated-memory-mb
spec:
  prometheus:
    query: |
      openstack_placement_resource_total{resourcetype="MEMORY_MB"}
      - openstack_placement_resource_reserved{resourcetype="MEMORY_MB"}
      - openstack_placement_resource_usage{resourcetype="MEMORY_MB"}
---
# yaml-language-server: $schema=../schemas/metricsd.json
apiVersion: steelyard.dev/v1
kind: Pipeline
metadata:
  name: bin-packing
spec:
  schedulingDomain: nova
  filters:
  - name: generic
    id: fits
    params:
      datasource: unallocated-memory-mb
      subtract: {attribute: memory_mb}
      exclude: negative
      maxExcluded: 0.5
      mapping: {label: hostname, transform: "{{ .hostname | stripDomain }}"}
  weighers:
  - name: generic
    id: left-over
    weight: -1
    params:
      datasource: unallocated-memory-mb
      subtract: {attribute: memory_mb}
      scale: [0, 1048576]               # up to the largest host's memory
      onMissing: worst
      mapping: {label: hostname, transform: "{{ .hostname | stripDomain }}"}
  # No placementPenalty: it would spread what this packs.
