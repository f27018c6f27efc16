"""Records a release's fixtures by running it: python -m tests.compatibility.record COMMIT"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import yaml

from lab import loopback, nova, stack
from lab.processes import wait_until
from lab.servers import Daemon, Prometheus, run
from tests.compatibility import inputs, reports, surface
from tests.compatibility.releases import FOLDER, ReleasedCode, copy_state


class Recorder:
    def __init__(self, commit, scratch, running):
        self.code = ReleasedCode(commit, scratch / "code")
        self.out, self.scratch, self.running = scratch / "out", scratch, running
        self.prometheus = running.enter_context(Prometheus(scratch / "prometheus", {}))
        for part in "state", "ids", "configs", "surface":
            (self.out / part).mkdir(parents=True)

    def daemon(self, name, config, *flags):
        daemon = self.running.enter_context(Daemon(name, config, *flags, env=self.code.env))
        assert self.code.ran(name, daemon.output())
        return daemon

    def metricsd(self, rules):
        config = stack.write_yaml(self.new_folder() / "rules.yaml", *rules)
        return self.daemon("metricsd", config, f"--prometheus-url={self.prometheus.url}")

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def allocator_on(self, folder):
        allocator = self.daemon("allocator", folder / "allocator.yaml", f"--state-dir={folder}")
        reports.wait_placed(allocator)
        return allocator

    def state(self):
        out = self.out / "state"
        stack.write_yaml(out / "allocator.yaml", inputs.state_config())
        write_groups(out / "pods.json", inputs.pods(generation=1))
        write_groups(out / "pods-after-rollout.json", inputs.pods(generation=2))

        metricsd = self.metricsd(inputs.load_rules())
        folder = copy_state(out, self.new_folder(), metricsd.grpc_address)
        allocator = self.allocator_on(folder)
        make_history(allocator)
        assert allocator.stop() == 0
        stopped = time.time()
        shutil.copy(folder / "allocator.db", out)

        # Tests open the file long after its deadlines, so the release is asked after them too.
        wait_until(lambda: time.time() > stopped + 20, "handoffs and drains to run out")
        reopened = self.allocator_on(copy_state(out, self.new_folder()))
        reports.write(out / "report.json", reports.report(reopened))
        folder = copy_state(out, self.new_folder())
        (folder / "pods-after-rollout.json").replace(folder / "pods.json")
        reports.write(out / "successors.json", reports.successors(self.allocator_on(folder)))

    def ids(self):
        stack.write_yaml(self.out / "ids/allocator.yaml", inputs.ids_config())
        write_groups(self.out / "ids/groups.json", inputs.varied_groups())
        allocator = self.allocator_on(shutil.copytree(self.out / "ids", self.scratch / "ids"))
        reports.write(self.out / "ids/ids.json", reports.identities(allocator))

    def configs(self):
        out, warnings = self.out / "configs", {"allocator": {}, "metricsd": {}}
        for pattern in "examples/*.yaml", "compose/*.yaml", "deploy/base/config/*.yaml":
            for path in sorted(self.code.folder.glob(pattern)):
                first = next(yaml.safe_load_all(path.read_text()))
                if "kind" not in first and "config" not in first:
                    continue  # a collector's config, or a list of targets
                name = "metricsd" if "kind" in first else "allocator"
                copy = shutil.copy(path, out / "-".join(path.relative_to(self.code.folder).parts))
                env = os.environ | self.code.env | {"OTELCOL_NAMESPACE": "monitoring"}
                done = run(f"steelyard-{name}", f"--config-file={copy}", "--check", env=env)
                assert done.returncode == 0, done.stderr
                warnings[name][copy.name] = done.stderr.count("warning:")
        reports.write(out / "warnings.json", warnings)

    def surface(self):
        env, folder = self.code.env, self.new_folder()
        python = nova.find_python("newest") or sys.exit("Nova not found: run scripts/get-nova")
        api = self.running.enter_context(loopback.Server(loopback.Handler))
        metricsd = self.metricsd(surface.metricsd_rules())
        configs = surface.allocator_config(metricsd), surface.monitors_config(folder, api)
        allocator, with_monitors = (
            self.daemon("allocator", stack.write_yaml(folder / f"{n}.yaml", config))
            for n, config in enumerate(configs)
        )
        parts = {
            "protos": surface.introspected("protos", env),
            "modules": surface.introspected("modules", env),
            "nova": surface.introspected("nova", env, python),
            "flags": surface.flags(env),
            "config": surface.config_keys(self.code.folder / "schemas"),
            "routes": surface.routes(allocator, metricsd),
            "metrics": surface.metrics(allocator, metricsd, with_monitors),
        }
        for name, facts in parts.items():
            surface.write(self.out / f"surface/{name}.txt", facts)


def make_history(allocator):
    """Leaves one of everything that is stored."""
    polling = {collector.name for collector in reports.fleet(allocator).collectors}

    def poll(name, job):
        with loopback.session() as session:
            session.headers["X-Prometheus-Refresh-Interval-Seconds"] = "1"
            url = f"{allocator.url}/jobs/{job}/targets?collector_id={name}"
            session.get(url, timeout=30).raise_for_status()

    def poll_all():
        for name in polling:
            for job in "pods", "nodes":
                poll(name, job)
        return reports.fleet(allocator)

    def lose(name):
        poll_all()
        polling.remove(name)
        wait_until(lambda: any(c.lost and c.name == name for c in poll_all().collectors), name)

    def assignments():
        return [target.assignment for target in reports.targets(allocator)]

    wait_until(lambda: poll_all().measured_targets, "measured loads")
    reports.set_override(allocator, match={"instance": "node-7:9100"}, weight=3)
    reports.set_override(allocator, match={"instance": "node-8:.*", "job": "nodes"}, dedicated=True)

    # A target whose two owners are lost in turn becomes a suspect.
    victim = next(a for a in assignments() if a.instance == "node-0:9100")
    lose(victim.collector)
    lose(next(a.collector for a in assignments() if a.target_id == victim.target_id))
    wait_until(lambda: not poll_all().moving_targets, "the handoffs to end")

    # One drain is left to time alone. The other's handoffs have a deadline in one job only.
    jobs = {name: {a.job for a in assignments() if a.collector == name} for name in polling}
    ordinary = [c.name for c in poll_all().collectors if not c.lost and not c.holds_suspects]
    finished = next(name for name in ordinary if "pods" in jobs[name])
    reports.drain(allocator, finished)
    wait_until(lambda: not poll_all().moving_targets, "the first drain's handoffs to end")
    poll_all()
    jobs = {name: {a.job for a in assignments() if a.collector == name} for name in ordinary}
    reports.drain(allocator, next(name for name in ordinary if len(jobs[name]) == 2))
    for name in polling:
        poll(name, "nodes")
    reports.wait_placed(allocator)


def write_groups(path, groups):
    path.write_text("[\n" + ",\n".join(map(json.dumps, groups)) + "\n]\n")


def main(commit):
    if (FOLDER / commit).exists():
        sys.exit(f"{commit} is already recorded, and a release's fixtures never change")
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as running:
        recorder = Recorder(commit, Path(scratch), running)
        for record in recorder.surface, recorder.ids, recorder.configs, recorder.state:
            print(f"Recording {record.__name__}", flush=True)
            record()
        shutil.copytree(recorder.out, FOLDER / commit)


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
