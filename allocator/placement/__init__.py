"""Who scrapes what. Plain synchronous code: no I/O, and time is an argument."""
