"""Keeps a record of each ranking, and finds it again. Nothing here can fail or delay a ranking.

`recorder` queues records on the event loop. In its thread, `archive` chooses between the file and
memory, and each of those is a `store`.
"""
