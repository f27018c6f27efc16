"""Today's allocator on what a release stored, and on the targets that it gave ids to."""

import shutil

import pytest

from lab.processes import wait_until
from tests.compatibility import reports

pytestmark = pytest.mark.integration


def test_the_recorded_state_has_one_of_everything(release):
    """Or a recording that went wrong would leave the other tests little to compare."""
    recorded = reports.read(release / "state/report.json")
    targets = recorded["targets"].values()
    states = {state for each in recorded["collectors"].values() for state in each["states"]}
    assert states == {"lost", "draining", "safe_to_stop", "holds_suspects"}
    assert {"previous", "dedicated", "suspect"} <= {field for each in targets for field in each}
    assert {"MEASURED", "OVERRIDE", "ESTIMATE"} <= {each["source"] for each in targets}
    assert len(recorded["overrides"]) > 1
    successors = reports.read(release / "state/successors.json")["targets"]
    assert {name.split("-")[0] for name in successors} == {"replicaset", "statefulset", "daemonset"}


def test_the_state_opens_whole_and_nothing_moves(release, state, start_allocator):
    # The second start reads whatever the first has made of the file.
    for _ in range(2):
        allocator = start_allocator(state / "allocator.yaml", f"--state-dir={state}")
        reports.wait_placed(allocator)
        assert reports.report(allocator) == reports.read(release / "state/report.json")
        assert reports.moves(allocator) == []
        assert allocator.stop() == 0


def test_a_stored_handoff_ends_after_the_new_owner_polls(release, state, start_allocator):
    recorded = reports.read(release / "state/report.json")["targets"]
    allocator = start_allocator(state / "allocator.yaml", f"--state-dir={state}")
    for target in recorded.values():
        if "previous" in target:
            path = f"/jobs/{target['job']}/targets"
            allocator.get(path, collector_id=target["owner"]).raise_for_status()
    wait_until(lambda: not reports.fleet(allocator).moving_targets, "the handoffs to end")
    assert reports.moves(allocator) == []


def test_pods_replaced_during_the_upgrade_take_their_predecessors_places(
    release, state, start_allocator
):
    (state / "pods-after-rollout.json").replace(state / "pods.json")
    allocator = start_allocator(state / "allocator.yaml", f"--state-dir={state}")
    reports.wait_placed(allocator)
    assert reports.successors(allocator) == reports.read(release / "state/successors.json")


def test_target_ids_never_change_nor_do_the_hashed_owners_of_plain_urls(
    release, start_allocator, tmp_path
):
    allocator = start_allocator(
        shutil.copytree(release / "ids", tmp_path / "ids") / "allocator.yaml"
    )
    reports.wait_placed(allocator)
    today, recorded = reports.identities(allocator), reports.read(release / "ids/ids.json")
    # Since bc246d2, a path or a parameter counts in the hash. The upgrade notes say so.
    rehashed = {
        target.assignment.target_id
        for target in reports.targets(allocator)
        if target.labels["__metrics_path__"] != "/metrics"
        or any(name.startswith("__param_") for name in target.labels)
    }
    assert len(recorded["targets"].keys() - rehashed) > 20
    for target_id in rehashed if release.name == "bc246d2" else ():
        del today["targets"][target_id][-1], recorded["targets"][target_id][-1]
    assert today == recorded
