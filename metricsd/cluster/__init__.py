"""Follows the resources of one Kubernetes namespace, and reports each one's status.

`admission` and `conditions` decide, as plain functions. The other modules talk to the API server.
"""
