"""python -m benchmarks [NAME...]: exits with 1 if a goal is missed."""

import importlib
import sys

NAMES = (
    "balance",
    "moves",
    "measuring",
    "handoff",
    "crashes",
    "failover",
    "soak",
    "rank",
    "nova",
    "cold_start",
    "pod_event",
    "probes",
    "polls",
    "reports",
    "placing",
    "refresh",
    "streams",
    "pages",
)

if __name__ == "__main__":
    chosen = sys.argv[1:] or NAMES
    if unknown := set(chosen) - set(NAMES):
        sys.exit(f"no benchmark is named {', '.join(unknown)}; there are {', '.join(NAMES)}")
    missed = [name for name in chosen if not importlib.import_module(f"benchmarks.{name}").main()]
    sys.exit(f"goals missed in: {', '.join(missed)}" if missed else 0)
