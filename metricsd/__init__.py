"""Turns PromQL into filter and weight decisions."""
