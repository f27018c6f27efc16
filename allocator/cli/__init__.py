"""The daemon's flags, and what it does in place of serving when given `--once`."""
