# The chart's root is this folder, so that it reads the files that Kustomize uses, and has no copies.
apiVersion: v2
name: steelyard
description: Shares Prometheus scrape targets among collectors by their measured size.
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"  # for a preStop sleep
