"""What both daemons need in order to run: config files, flags, logging, TLS and serving.

Nothing about targets or pipelines belongs here.
"""
