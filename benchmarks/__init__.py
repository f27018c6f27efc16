"""Balance and speed, each beside a baseline from the same run."""
