"""Decides which collector scrapes which target.

Everything here is plain synchronous code with no I/O, and the time is an argument. Start at
`placer`, which applies `events` to an `allocation` and lets one of the `strategies` choose owners.
"""
