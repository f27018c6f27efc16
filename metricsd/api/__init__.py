"""What metricsd serves: gRPC, the HTTP scheduler protocols, pages and its own metrics.

Handlers run on the event loop and answer from the engine's memory. They translate requests and
replies; ranking itself is in `steelyard.decisions`.
"""
