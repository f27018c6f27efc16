"""metricsd turns PromQL results into filter and weight decisions for schedulers.

Data flows from `datasources` through `evaluation` to `pipelines`, driven by `engine`, and `api`
serves it from memory. Only the service's wiring and limits belong at this level.
"""
