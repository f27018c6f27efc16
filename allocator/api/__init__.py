"""Everything that answers a request: collectors' polls, gRPC, the pages and /metrics.

It reads what the writer has published, or asks the writer. It changes the allocation only by
emitting events.
"""
