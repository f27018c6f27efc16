"""Every other kind of discovery, by a child Prometheus that only discovers, and never scrapes.

`supervisor` keeps one `child` running for all jobs, and gives each a `source`. Prometheus lists no
targets both before and after it has found none, so `trust` decides when its list can be believed.
"""
