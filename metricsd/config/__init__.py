"""The configuration: resource models, loading and linking, and the checks of PromQL and templates.

Everything that can be rejected before a query runs belongs here.
"""
