"""Holds the allocation: applies events to it, stores the changes, and only then serves them.

`core` does that in plain synchronous steps, and `writer` runs them on a thread. What to decide is
for `placement`, and how to talk to other replicas is for `replication`.
"""
