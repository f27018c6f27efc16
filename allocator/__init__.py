"""Assigns Prometheus scrape targets to collectors by weight."""
