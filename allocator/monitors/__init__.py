"""Turns prometheus-operator's ServiceMonitors, PodMonitors, Probes and ScrapeConfigs into jobs."""
