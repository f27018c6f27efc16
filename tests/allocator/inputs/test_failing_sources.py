"""What a job serves when some of its sources fail from the start."""

import asyncio
import contextlib
import functools
import json

import dns.asyncresolver
import pytest

from allocator.config.jobs import Global, Job
from allocator.config.settings import Discovery
from allocator.discovery.dns import DnsSource
from allocator.inputs import jobs
from allocator.placement.events import TargetsChanged, TargetsListed
from lab.processes import free_port
from steelyard.kubernetes.clusters import Clusters

STATIC = {"static_configs": [{"targets": ["static:1"]}]}
REFUSING = f"http://127.0.0.1:{free_port()}"
POD = {"__meta_kubernetes_pod_name": "web", "__meta_kubernetes_namespace": "shop"}


def silent_resolver():
    resolver = dns.asyncresolver.Resolver(configure=False)
    resolver.nameservers, resolver.port, resolver.lifetime = ["127.0.0.1"], free_port(), 0.1
    return resolver


@pytest.fixture
def discover(tmp_path, monkeypatch):
    """Runs a job with a deadline of 0, and gives its discovery and a queue of its events."""
    silent = functools.partial(DnsSource, make_resolver=silent_resolver)
    monkeypatch.setattr(jobs, "_dns_source", silent)

    @contextlib.asynccontextmanager
    async def discover(keys, last_served=(), deadline="0s"):
        job = Job.model_validate({"job_name": "app", **keys}).inheriting(Global())
        settings, events = Discovery.model_validate({"deadline": deadline}), asyncio.Queue()
        async with asyncio.timeout(30), Clusters(None) as clusters, asyncio.TaskGroup() as group:
            context = jobs.Context(
                tmp_path, clusters, None, lambda _: last_served, lambda: settings
            )
            discovery = jobs.JobDiscovery(job, context, events.put, relabels=True)
            running = group.create_task(discovery.run())
            yield discovery, events
            running.cancel()

    return discover


def addresses(targets):
    return {target.labels["__address__"] for target in targets}


def write(path, *targets):
    draft = path.with_name("draft")
    draft.write_text(json.dumps([{"targets": targets}]))
    draft.replace(path)


@pytest.mark.parametrize("kind", ["file", "http", "dns", "kubernetes"])
async def test_a_failing_source_keeps_its_own_last_targets(kind, discover, tmp_path):
    (tmp_path / "bad.json").write_text("[{")
    write(tmp_path / "good.json")
    config, own, other = {
        "file": (
            {"files": ["*.json"]},
            {"__meta_filepath": str(tmp_path / "bad.json")},
            {"__meta_filepath": str(tmp_path / "good.json")},
        ),
        "http": ({"url": REFUSING}, {"__meta_url": REFUSING}, {"__meta_url": f"{REFUSING}/old"}),
        "dns": ({"names": ["a.test."]}, {"__meta_dns_name": "a.test."}, {"__meta_dns_name": "b."}),
        "kubernetes": (
            {"role": "pod", "api_server": REFUSING, "namespaces": {"names": ["shop"]}},
            POD,
            POD | {"__meta_kubernetes_endpoints_name": "web"},
        ),
    }[kind]
    last = [{"__address__": "own:1", **own}, {"__address__": "other:1", **other}]
    last.append({"__address__": "no-longer-static:1"})

    async with discover(STATIC | {f"{kind}_sd_configs": [config]}, last) as (discovery, events):
        listed = await events.get()
        assert isinstance(listed, TargetsListed)
        assert addresses(listed.targets) == {"static:1", "own:1"}
        assert len(discovery.problems) == 1


async def test_a_source_that_recovers_replaces_its_last_targets(discover, tmp_path):
    path = tmp_path / "targets.json"
    path.write_text("[{")
    last = [{"__address__": name, "__meta_filepath": str(path)} for name in ("stays:1", "goes:1")]
    async with discover({"file_sd_configs": [{"files": [path.name]}]}, last) as (_, events):
        ids = {target.labels["instance"]: target.id for target in (await events.get()).targets}
        write(path, "stays:1", "new:1")
        changed = await events.get()
    assert isinstance(changed, TargetsChanged)
    assert (addresses(changed.changed), changed.removed) == ({"new:1"}, [ids["goes:1"]])


async def test_a_job_with_no_target_to_serve_waits_until_it_has_one(discover, tmp_path):
    keys = {"file_sd_configs": [{"files": ["*.json"]}], "http_sd_configs": [{"url": REFUSING}]}
    async with discover(keys) as (discovery, events):
        await discovery.attempted.wait()
        write(tmp_path / "late.json", "late:1")
        first = await events.get()
    assert isinstance(first, TargetsListed)
    assert addresses(first.targets) == {"late:1"}


async def test_before_the_deadline_a_job_waits_for_every_source(discover, tmp_path):
    path = tmp_path / "targets.json"
    path.write_text("[{")
    keys = STATIC | {"file_sd_configs": [{"files": [path.name]}]}
    async with discover(keys, deadline="1h") as (discovery, events):
        await discovery.attempted.wait()
        write(path, "mended:1")
        assert addresses((await events.get()).targets) == {"static:1", "mended:1"}
