"""Reads a Kubernetes cluster: one shared list-and-watch for each thing that is asked of it."""
