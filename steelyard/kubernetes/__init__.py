"""A small Kubernetes client: credentials, requests, and informers that subscribers share.

Start at `clusters`. What an object means to a service belongs in that service.
"""
