"""Pure functions from query results to a pipeline's `Decisions`: mapping, then scoring.

No I/O, clock or protobuf belongs here. The engine calls these in a worker thread.
"""
