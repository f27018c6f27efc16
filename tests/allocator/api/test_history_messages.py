"""The history, from the core to what an operator reads."""

import sqlite3
import time
from contextlib import closing

import pytest
from rich.console import Console

from allocator.api import history_messages, messages
from allocator.api.pages import problems, wording
from allocator.config.settings import ListedCollector
from allocator.placement.events import CollectorsChanged
from allocator.placement.history import MAX_AGE
from allocator.placement.model import CollectorPod, Loss, LossCause, Reason
from allocator.replication import wire
from allocator.targets.target import format_id
from lab.simulation import Simulation
from steelyard.cli import allocator_views, history_views
from steelyard.v1 import allocator_pb2 as pb

NAMES = [f"t{n}" for n in range(9)]


@pytest.fixture
def simulation(tmp_path):
    with closing(Simulation(3, state_dir=tmp_path, rebalance={"enabled": False})) as simulation:
        simulation.now = time.time()
        simulation.discover(NAMES)
        simulation.follower()
        yield simulation


def kill(simulation, name, cause=LossCause.OOM_KILLED, *, has_suspect=True):
    """Its targets go to c2. Returns the suspect."""
    table = simulation.table
    held = list(table.collectors[name].assignments())
    suspect = simulation.assignment("t0").target if has_suspect else None
    table.note_loss(Loss(name, simulation.now, cause, 86_000, suspect, 80_000, 512 << 20))
    for each in held:
        table.assign(each, table.collectors["c2"], Reason.OWNER_LOST, simulation.now)
    simulation.commit()
    return suspect


def listed(simulation, **request):
    reply = history_messages.moves(pb.ListMovesRequest(**request), simulation.table)
    reply.ClearField("total_moves")  # which starts again with each leader
    return reply


def printed(renderable):
    console = Console(width=1000)
    with console.capture() as capture:
        console.print(renderable)
    return " ".join(capture.get().split())


@pytest.mark.parametrize("blow", [Simulation.restart, Simulation.fail_over])
def test_a_loss_says_when_why_and_where_to_after(simulation, blow):
    kill(simulation, "c0")
    before = listed(simulation)
    blow(simulation)
    assert listed(simulation) == before
    assert before.losses[0].loss_time.seconds == int(simulation.now)
    text = printed(history_views.history(before))
    assert "ago c0 out of memory, at 512 MiB 86,000 app t0 (80,000) 3 to c2" in text
    assert "ago 3 3 c0 c2 owner lost app t" in text


def test_what_expires_leaves_the_file_and_the_follower_too(simulation):
    kill(simulation, "c0")
    assert simulation.follower().store.load().history.entries
    simulation.wait(MAX_AGE + 1)
    for replica in simulation.leader, simulation.follower():
        assert replica.store.load().history.entries == {}


def test_a_leader_that_keeps_no_history_does_not_erase_a_followers(simulation):
    kill(simulation, "c0")
    follower = simulation.follower()
    [message] = wire.capture(simulation.allocation, None).messages()
    message.end.ClearField("history")
    for event in wire.Reader().events(message):
        follower.core.apply(event, simulation.now)
    assert follower.table.history.entries == simulation.table.history.entries != {}


def test_what_a_later_release_wrote_does_no_harm(simulation):
    kill(simulation, "c0")
    with closing(sqlite3.connect(simulation.leader.store.file.path)) as db, db:
        db.execute("UPDATE history SET entry = replace(entry, 'owner_lost', 'new')")
        db.execute("UPDATE history SET entry = replace(entry, 'oom_killed', 'new')")
        db.execute("""INSERT INTO history VALUES (9, '{"type": "new"}')""")
    simulation.restart()
    reply = listed(simulation)
    assert [each.reason for each in reply.batches] == [each.cause for each in reply.losses] == [0]


def test_a_request_selects_and_limits(simulation):
    suspect = format_id(kill(simulation, "c0").id)
    kill(simulation, "c1", has_suspect=False)

    def found(**request):
        reply = listed(simulation, **request)
        return [each.collector for each in reply.losses], len(reply.batches), len(reply.moves)

    assert found() == (["c1", "c0"], 2, 6)
    assert found(collector="c0") == (["c0"], 1, 3)
    assert found(collector="c2") == ([], 2, 6)
    assert found(target_id=suspect)[0] == ["c0"]
    assert found(target_id=listed(simulation).moves[0].target_id)[1:] == (1, 1)
    assert "The last 1 of 2 losses" in printed(history_views.history(listed(simulation, limit=1)))


def fleet(simulation):
    request, now = pb.ListCollectorsRequest(), simulation.now
    return messages.collectors(request, simulation.allocation, now, now)


def told(simulation):
    """By the page, and by the command line."""
    reply = fleet(simulation)
    on_page = " ".join(f"{each.title} {each.detail}" for each in problems.find(reply, []))
    return on_page, printed(allocator_views.collectors(reply))


@pytest.mark.parametrize(
    ("cause", "has_suspect", "phrases"),
    [
        (
            LossCause.OOM_KILLED,
            True,
            [
                "c0 ran out of memory",
                "The suspect is t0 in job app, with 80,000 of its load of 86,000.",
                "a larger memory limit than 512 MiB, or shard that exporter.",
            ],
        ),
        (LossCause.CRASHED, True, ["c0 crashed", "t0 in job app", "kubectl logs --previous"]),
        (LossCause.OOM_KILLED, False, ["c0 ran out of memory", "no target stands out"]),
    ],
)
def test_a_crash_is_a_problem_for_an_hour(simulation, cause, has_suspect, phrases):
    kill(simulation, "c0", cause, has_suspect=has_suspect)
    assert simulation.published.latest.losses == {cause: 1}
    simulation.restart()
    for text in told(simulation):
        assert [phrase for phrase in phrases if phrase not in text] == []
    simulation.wait(3601)
    assert not fleet(simulation).recent_crashes


def test_one_target_that_kills_several_is_one_problem(simulation):
    for name in "c0", "c1", "c0":
        kill(simulation, name)
    for text in told(simulation):
        assert text.count("out of memory") == 1
        assert "c0, c1 ran out of memory 3 times in an hour, last" in text


def test_a_scale_in_is_no_crash(simulation):
    kill(simulation, "c0", LossCause.REMOVED)
    assert not fleet(simulation).recent_crashes


def test_a_lost_collector_keeps_its_story_when_it_then_runs_out_of_memory(simulation):
    def list_pods(restarts):
        pods = {name: CollectorPod(name, True) for name in ("c1", "c2")}
        pods["c0"] = CollectorPod("c0", True, restarts=restarts, last_exit="OOMKilled")
        simulation.emit(CollectorsChanged([ListedCollector(name=n) for n in pods], pods=pods))

    list_pods(0)
    simulation.run(60)
    simulation.silent = {"c0"}
    simulation.run(300)
    story = fleet(simulation).collectors[0].loss
    assert (story.cause, story.destinations.targets) == (pb.LOSS_CAUSE_STOPPED_POLLING, 3)
    list_pods(1)
    simulation.run(10)
    assert [each.cause for each in fleet(simulation).recent_crashes] == [pb.LOSS_CAUSE_OOM_KILLED]
    assert fleet(simulation).collectors[0].loss == story
    simulation.restart()
    assert fleet(simulation).collectors[0].loss == story


def test_a_page_does_not_call_a_removed_owner_lost(simulation):
    simulation.configure(collectors=["c0", "c1"])
    reply = listed(simulation)
    assert wording.batch_reason(reply.batches[0], reply.losses) == "owner removed"
    assert wording.reason(reply.moves[0].reason) == "owner lost or removed"
