"""Several replicas: electing a leader by a Kubernetes Lease, and copying its state to followers."""
