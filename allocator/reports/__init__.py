"""Collectors' reports: who may send one, and how its bytes become a `ScrapesReported`.

Nothing here does I/O. The routes are in `api`, and what a report means is decided in `placement`.
"""
