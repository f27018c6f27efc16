# yaml-language-server: $schema=../schemas/metricsd.json
# For hosts that are scraped by IP address. Each one's name is read from node_uname_info, so the
# table follows the fleet as hosts come, go and change address.
apiVersion: steelyard.dev/v1
kind: Datasource
metadata:
  name: uname
spec:
  prometheus:
    query: node_uname_info
---
# yaml-language-server: $schema=../schemas/metricsd.json
apiVersion: steelyard.dev/v1
kind: Knowledge
metadata:
  name: host-names
spec:
  datasource: uname
  from: instance
  to: nodename
---
# yaml-language-server: $schema=../schemas/metricsd.json
apiVersion: steelyard.dev/v1
kind: Datasource
metadata:
  name: memory-available
spec:
  prometheus:
    query: node_memory_MemAvailable_bytes / node_memory_MemTotal_bytes
---
# yaml-language-server: $schema=../schemas/metricsd.json
apiVersion: steelyard.dev/v1
kind: Pipeline
metadata:
  name: node-names
spec:
  schedulingDomain: nova
  weighers:
  - name: generic
    params:
      datasource: memory-available
      scale: [0, 1]
      mapping: {knowledgeRef: host-names}
