"""Where series come from: the Prometheus client, and a poller for each datasource.

All outgoing requests belong here. Nothing here knows about pipelines.
"""
