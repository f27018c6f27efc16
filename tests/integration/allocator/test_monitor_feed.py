"""Following monitors and their secrets on a real API server."""

import asyncio
import contextlib

import pytest

from allocator.config.monitors import PrometheusCr
from allocator.config.settings import Discovery
from allocator.monitors import secrets, watcher
from steelyard.kubernetes.api import ApiError
from steelyard.kubernetes.clusters import Clusters
from tests.support import monitors
from tests.support.kubernetes import Namespace

PLAIN = "endpoints: [{port: http}]"
WITH_TOKEN = "endpoints: [{authorization: {credentials: {name: login, key: token}}}]"


@pytest.fixture(scope="module", autouse=True)
def _crds(control_plane):
    monitors.install(control_plane.api, "ServiceMonitor")


class Follower:
    def __init__(self, results):
        self._results, self.seen = results, []

    async def until(self, condition):
        async with asyncio.timeout(60):
            async for generated in self._results:
                self.seen.append(generated)
                if condition(generated):
                    return generated
        raise AssertionError("the feed ended")

    async def until_jobs_are(self, *wanted):
        return await self.until(lambda generated: names(generated) == set(wanted))


def names(generated):
    return None if generated.jobs is None else {j.job_name.split("/")[2] for j in generated.jobs}


def token(generated):
    jobs = [job for job in generated.jobs or () if job.authorization]
    return jobs[0].authorization.credentials.get_secret_value() if jobs else None


@pytest.fixture
def follow(control_plane, namespace, tmp_path):
    """Follows monitors: by default the namespace's ServiceMonitors, as an administrator."""

    @contextlib.asynccontextmanager
    async def follow(account_token=None, **settings):
        kubeconfig = control_plane.api.write_kubeconfig(tmp_path / "kubeconfig", account_token)
        defaults = {"service_monitor_selector": {}, "allow_namespaces": [namespace.name]}
        section = PrometheusCr.model_validate(defaults | settings)
        async with (
            Clusters(kubeconfig) as clusters,
            contextlib.aclosing(
                watcher.follow(clusters, section, Discovery(), namespace.name)
            ) as results,
        ):
            yield Follower(results)

    return follow


async def test_selectors_follow_the_labels_of_monitors_and_namespaces(
    control_plane, namespace, follow
):
    api, ours = control_plane.api, {"release": namespace.name}
    chosen, denied = Namespace(api, labels=ours), Namespace(api, labels=ours)
    monitors.create(chosen, "ServiceMonitor", "selected", PLAIN, ours)
    monitors.create(chosen, "ServiceMonitor", "unlabelled", PLAIN)
    monitors.create(denied, "ServiceMonitor", "denied", PLAIN, ours)
    monitors.create(namespace, "ServiceMonitor", "elsewhere", PLAIN, ours)

    async with follow(
        service_monitor_selector={"matchlabels": ours},
        service_monitor_namespace_selector={"matchLabels": ours},
        allow_namespaces=[],
        deny_namespaces=[denied.name],
    ) as follower:
        first = await follower.until(lambda generated: generated.jobs is not None)
        assert (names(first), first.problems) == ({"selected"}, ())

        api.call("PATCH", f"/api/v1/namespaces/{namespace.name}", {"metadata": {"labels": ours}})
        both = await follower.until_jobs_are("selected", "elsewhere")
        assert any(job is first.jobs[0] for job in both.jobs)

        unlabel = {"labels": {"release": None}}
        chosen.patch(monitors.plural("ServiceMonitor"), "selected", metadata=unlabel)
        await follower.until_jobs_are("elsewhere")


async def test_a_bad_resource_is_reported_until_it_is_mended(namespace, follow):
    monitors.create(namespace, "ServiceMonitor", "good", PLAIN)
    monitors.create(namespace, "ServiceMonitor", "bad", "endpoints: [{scrapeTimeout: 1h}]")

    async with follow() as follower:
        first = await follower.until_jobs_are("good")
        assert first.skipped == 1
        assert first.problems == (
            f"ServiceMonitor {namespace.name}/bad is skipped: spec.endpoints[0].scrapeTimeout: "
            "longer than the scrape interval of 30s",
        )

        namespace.patch(monitors.plural("ServiceMonitor"), "bad", spec={"endpoints": [{}]})
        mended = await follower.until_jobs_are("good", "bad")
        assert (mended.skipped, mended.problems) == (0, ())


@pytest.mark.parametrize("is_watched", [True, False], ids=["watched", "polled"])
async def test_a_secret_is_followed_from_creation_to_deletion(
    namespace, follow, monkeypatch, is_watched
):
    for period in ("_REREAD_SECONDS", "_RETRY_SECONDS"):
        monkeypatch.setattr(secrets, period, 3600 if is_watched else 0.1)
    monitors.create(namespace, "ServiceMonitor", "app", WITH_TOKEN)

    async with follow(secret_namespaces=[] if is_watched else ["other"]) as follower:
        missing = await follower.until_jobs_are()
        assert missing.problems[0].endswith(f"there is no Secret {namespace.name}/login")

        namespace.create("secrets", "login", data=monitors.secret_data(token="first"))
        await follower.until(lambda generated: token(generated) == "first")
        namespace.patch("secrets", "login", data=monitors.secret_data(token="second"))
        await follower.until(lambda generated: token(generated) == "second")
        namespace.delete("secrets", "login")
        assert await follower.until_jobs_are() == missing


async def test_a_missing_permission_withholds_the_jobs_and_a_lost_one_keeps_them(
    namespace, follow, monkeypatch
):
    monkeypatch.setattr(secrets, "_REREAD_SECONDS", 0.1)
    namespace.create("secrets", "login", data=monitors.secret_data(token="hunter2"))
    monitors.create(namespace, "ServiceMonitor", "app", WITH_TOKEN)

    async with follow(namespace.account("allocator", "secrets")) as follower:
        refused = await follower.until(lambda generated: generated.problems)
        assert refused.jobs is None
        assert refused.problems[0].startswith("missing permission to list servicemonitors.")

        namespace.allow("allocator", "secrets", "servicemonitors")
        await follower.until(lambda generated: token(generated) and not generated.problems)

        namespace.allow("allocator", "servicemonitors")
        lost = await follower.until(lambda generated: generated.problems)
        assert (token(lost), lost.skipped) == ("hunter2", 0)
        assert lost.problems[0].startswith("missing permission to get 'login' among secrets")
        assert "hunter2" not in str(follower.seen)


async def test_jobs_outlast_the_api_server(control_plane, namespace, follow, monkeypatch):
    monkeypatch.setattr(secrets, "_REREAD_SECONDS", 0.1)
    namespace.create("secrets", "login", data=monitors.secret_data(token="t"))
    monitors.create(namespace, "ServiceMonitor", "app", WITH_TOKEN)

    async with follow() as follower:
        await follower.until_jobs_are("app")
        await asyncio.to_thread(control_plane.api.stop)
        try:
            await follower.until(lambda generated: "last contents" in str(generated.problems))
        finally:
            await asyncio.to_thread(control_plane.api.start)
        monitors.install(control_plane.api, "ServiceMonitor")
        monitors.create(namespace, "ServiceMonitor", "new", PLAIN)
        await follower.until_jobs_are("app", "new")
        assert all(token(each) == "t" for each in follower.seen if each.jobs is not None)


async def test_a_missing_crd_is_passed_over_until_it_is_installed(control_plane, namespace, follow):
    monitors.uninstall(control_plane.api, "ScrapeConfig")
    monitors.create(namespace, "ServiceMonitor", "app", PLAIN)

    async with follow(scrape_config_selector={}) as follower:
        assert (await follower.until_jobs_are("app")).problems == ()

        monitors.install(control_plane.api, "ScrapeConfig")
        monitors.create(namespace, "ScrapeConfig", "late", "{}")
        await follower.until_jobs_are("app", "late")


@pytest.mark.parametrize(
    ("kind", "selector"), [("Probe", "probe_selector"), ("ScrapeConfig", "scrape_config_selector")]
)
async def test_a_missing_crd_needs_no_permission(control_plane, namespace, follow, kind, selector):
    """Probes share their API version with a kind that is served, and ScrapeConfigs do not."""
    monitors.uninstall(control_plane.api, kind)
    monitors.create(namespace, "ServiceMonitor", "app", PLAIN)

    async with follow(namespace.account("ta", "servicemonitors"), **{selector: {}}) as follower:
        await follower.until(
            lambda generated: names(generated) == {"app"} and not generated.problems
        )


async def test_a_skipped_resource_is_not_reported_before_the_jobs_are_known(
    control_plane, namespace, follow
):
    """An early report would make the allocator ready, and end `--once`, with no jobs."""
    monitors.install(control_plane.api, "PodMonitor")
    monitors.create(namespace, "ServiceMonitor", "bad", "endpoints: [{scrapeTimeout: 1h}]")

    async with follow(
        namespace.account("ta", "servicemonitors"), pod_monitor_selector={}
    ) as follower:
        await follower.until(lambda generated: "list podmonitors" in str(generated.problems))
        namespace.allow("ta", "servicemonitors", "podmonitors")
        await follower.until(lambda generated: generated.skipped)
        assert all(each.jobs is not None for each in follower.seen if each.skipped)


async def test_a_secret_that_the_server_keeps_failing_on_costs_only_its_monitor(
    namespace, follow, monkeypatch
):
    async def fail(*_):
        raise ApiError("get", "login", "cannot decrypt (HTTP 500)", 500)

    monkeypatch.setattr(secrets, "_RETRY_SECONDS", 0.1)
    monkeypatch.setattr(secrets.Secrets, "_get", fail)
    monitors.create(namespace, "ServiceMonitor", "app", WITH_TOKEN)
    monitors.create(namespace, "ServiceMonitor", "plain", PLAIN)

    async with follow() as follower:
        assert (await follower.until(lambda generated: generated.problems)).jobs is None
        monkeypatch.setattr(secrets, "_TIMEOUT_SECONDS", 0)
        (problem,) = (await follower.until_jobs_are("plain")).problems
        assert "/app is skipped" in problem
        assert "cannot decrypt" in problem


async def test_a_resource_that_is_nested_too_deeply_stops_no_other(namespace, follow):
    def nest(depth):
        rule = '{"targetLabel": "a", "x": ' + "[" * depth + "]" * depth + "}"
        body = '{"spec": {"endpoints": [{"relabelings": [' + rule + "]}]}}"
        path = namespace.path(monitors.plural("ServiceMonitor"), "deep")
        merge = {"Content-Type": "application/merge-patch+json"}
        assert namespace.api._send("PATCH", path, data=body, headers=merge).ok

    monitors.create(namespace, "ServiceMonitor", "app", PLAIN)
    monitors.create(namespace, "ServiceMonitor", "deep", PLAIN)
    async with follow() as follower:
        await follower.until_jobs_are("app", "deep")
        nest(700)
        assert "/deep is skipped" in (await follower.until_jobs_are("app")).problems[0]
        nest(3000)
        monitors.create(namespace, "ServiceMonitor", "later", PLAIN)
        past_it = await follower.until(lambda generated: "later" in names(generated))
        assert "app" in names(past_it)
        namespace.api._send("DELETE", namespace.path(monitors.plural("ServiceMonitor"), "deep"))
        assert not (await follower.until_jobs_are("app", "later")).problems
