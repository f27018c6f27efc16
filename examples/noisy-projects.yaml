# yaml-language-server: $schema=../schemas/metricsd.json
# Keeps one project's busy VMs apart: a new VM avoids the hosts where its own project uses most CPU.
# It reads prometheus-libvirt-exporter's metrics. Try it with:
#
#   steelyard rank noisy-projects HOST... --attr project_id=ID --explain
apiVersion: steelyard.dev/v1
kind: Datasource
metadata:
  name: project-cpu
spec:
  prometheus:
    # Cores in use, by project and host. Quiet pairs are left out, which keeps the result small.
    # The last line gives every host a 0 under no real project, so that a quiet or empty host is
    # still known, and is not reported as a naming mismatch.
    query: |
      sum by (instance, project_id) (
        rate(libvirt_domain_info_cpu_time_seconds_total[5m])
        * on (instance, domain) group_left (project_id) libvirt_domain_openstack_info
      ) > 1
      or label_replace(0 * max by (instance) (libvirt_up == 1), "project_id", "none", "", "")
---
# yaml-language-server: $schema=../schemas/metricsd.json
apiVersion: steelyard.dev/v1
kind: Pipeline
metadata:
  name: noisy-projects
spec:
  schedulingDomain: nova
  weighers:
  - name: generic
    weight: -1
    params:
      datasource: project-cpu
      match: {project_id: project_id}   # the series' label, then the request's attribute
      scale: [0, 16]
      onMissing: best                   # no series means that the project is quiet there
      mapping: {transform: "{{ .instance | stripPort | stripDomain }}"}
  placementPenalty: {amount: 0.05, window: 5m}
