"""Turns prometheus-operator's ServiceMonitors, PodMonitors, Probes and ScrapeConfigs into jobs.

All four kinds are called monitors here. `watcher` and `secrets` read the cluster; the other modules
translate one resource, with no I/O.
"""
