"""python -m benchmarks [NAME...]: exits with 1 if a goal is missed or a benchmark is skipped."""

import importlib
import sys
from collections.abc import Sequence

from benchmarks.skipping import Skipped

NAMES = (
    "balance",
    "moves",
    "measuring",
    "handoff",
    "duplicates",
    "roll",
    "giant",
    "zones",
    "plan",
    "autoscaling",
    "fleet_days",
    "crashes",
    "failover",
    "soak",
    "rank",
    "records",
    "nova",
    "herding",
    "cold_start",
    "pod_event",
    "probes",
    "million",
    "growth",
    "polls",
    "reports",
    "placing",
    "refresh",
    "streams",
    "pages",
)


def outcome(name: str) -> str:
    try:
        return "met" if importlib.import_module(f"benchmarks.{name}").main() else "missed"
    except Skipped as installer:
        return f"skipped; run {installer}"


def main(chosen: Sequence[str]) -> int:
    if unknown := set(chosen) - set(NAMES):
        sys.exit(f"no benchmark is named {', '.join(unknown)}; there are {', '.join(NAMES)}")
    outcomes = {name: outcome(name) for name in chosen}
    print("", *(f"{name}: {text}" for name, text in outcomes.items()), sep="\n")
    return 0 if set(outcomes.values()) == {"met"} else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or NAMES))
