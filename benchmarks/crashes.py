"""kill -9 at random moments, with stored state and without."""

import tempfile
from pathlib import Path

from lab.crash_trial import trial
from steelyard import terminal


def main() -> bool:
    columns = "Kills", "In mid-handoff", "Replies checked", "Faults"
    table, faults = terminal.table("State", *columns, numeric=columns), []
    for name, kills, keep_state in ("--state-dir", 50, True), ("in memory", 5, False):
        with tempfile.TemporaryDirectory() as folder:
            seen = trial(Path(folder), kills, keep_state=keep_state)
        faults.append(len(seen.faults))
        row = seen.kills, seen.kills_mid_handoff, seen.replies, len(seen.faults)
        table.add_row(name, *(f"{count:,}" for count in row))
    note = "A fault is a target that changed owner unasked, was let go early, or was in no list.\n"
    terminal.console().print("Killing a busy allocator", table, note, sep="\n")
    return faults[0] == 0 < faults[1]
