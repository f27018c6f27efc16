"""`make demo`, as a newcomer sees it."""

import json
import re
import signal
import sys

from lab import demo
from lab.processes import Process, wait_until
from lab.servers import run
from tests.support.tools import require


def hosts_in(text):
    return list(dict.fromkeys(re.findall(r"node-\d", text)))


def test_it_shows_its_three_things_stays_to_be_explored_and_leaves_nothing(tmp_path):
    require("prometheus", "run scripts/get-prometheus")
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    env = {"TMPDIR": str(scratch)}
    with Process(sys.executable, "-m", "lab.demo", log=tmp_path / "log", env=env) as running:

        def shown():
            running.check_running()
            return "and logs:" in running.output() and running.output()

        output = wait_until(shown, "the demo's last line", timeout=480, pause=0.5)
        by_count, by_size, _ = map(float, re.findall(r"carries ([0-9.]+) x the mean", output))
        assert by_count > 1.2
        assert by_size <= 1.05

        victim = re.search(r"Killing (collector-\d)", output)[1]
        survivors = re.findall(r"(collector-\d) +(\d+) target", output.partition("Killing")[2])
        assert {name for name, _ in survivors} == set(demo.COLLECTORS) - {victim}
        assert sum(int(count) for _, count in survivors) == 12

        commands = re.findall(r"^\$ (.+)\n((?s:.*?))(?=^\[|^Everything)", output, re.MULTILINE)
        moves, small_vm, large_vm = (printed for _, printed in commands)
        assert victim in moves
        assert "polling" in moves
        assert hosts_in(small_vm) == ["node-3", "node-4", "node-1", "node-2"]
        assert hosts_in(large_vm)[:2] == ["node-4", "node-1"]
        assert re.search(r"node-3 +free-memory-mb", large_vm)

        setup = re.findall(r"^  ((?:\.|export) .+)", output, re.MULTILINE)

        def type_in(command):
            done = run("sh", "-ec", "\n".join([*setup, command]))
            assert done.returncode == 0, done.stderr
            return done.stdout

        def has_recovered():
            fleet = json.loads(type_in("steelyard collectors --json"))["collectors"]
            return all(each.get("targets") and not each.get("lost") for each in fleet)

        wait_until(has_recovered, f"{victim} to have targets again", pause=1)
        # A drain would add 20 s, and has tests of its own.
        suggested = re.findall(r"^  (steelyard (?!drain).+)", output, re.MULTILINE)
        for command in *(command for command, _ in commands), *suggested:
            assert type_in(command)

        running.child.send_signal(signal.SIGINT)
        assert running.child.wait(120) == 0
    assert not list(scratch.iterdir())
    assert str(scratch) not in run("ps", "-A", "-ww", "-o", "args").stdout
