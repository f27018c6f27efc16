"""The `steelyard` command, a gRPC client of both daemons.

Each daemon has a module of commands, and a `*_views` module that formats its replies.
"""
