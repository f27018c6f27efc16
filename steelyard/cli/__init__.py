"""The `steelyard` command, a client of both daemons."""
