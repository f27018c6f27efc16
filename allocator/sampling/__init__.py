"""Measuring a target by fetching it: its URL, the guards, the schedule, the count and the fetch.

Only `fetch` does I/O. Running these, and emitting what they find, belongs in `inputs`.
"""
