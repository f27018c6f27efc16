"""Subscriptions, and the sources built on them, against a real API server."""

import asyncio
import contextlib
import functools
import json
import sys
import weakref
from urllib.parse import urlsplit

import msgspec
import pytest
import yaml

from allocator.config.discovery import KubernetesSdConfig
from allocator.discovery import kubernetes as views
from allocator.discovery.kubernetes import kubernetes_sources
from lab.processes import wait_until
from steelyard.kubernetes import access, informer
from steelyard.kubernetes.api import Api, ApiError, Query, Resource, new_session
from steelyard.kubernetes.clusters import Clusters
from steelyard.kubernetes.objects import CONFIG_MAPS, NAMESPACES, Object
from steelyard.kubernetes.selectors import LabelSelector


class Numbers(msgspec.Struct):
    data: dict[int, str] = {}


@pytest.fixture
async def clusters(control_plane):
    async with Clusters(control_plane.kubeconfig) as clusters:
        yield clusters


async def first(stream, wanted=lambda _: True):
    async with asyncio.timeout(60):
        while not wanted(item := await anext(stream)):
            pass
    return item


def names(keys):
    return sorted(key.partition("/")[2] for key in keys)


async def test_a_paged_list_comes_whole_and_then_only_news_does(clusters, namespace, monkeypatch):
    monkeypatch.setattr(informer, "_PAGE_SIZE", 2)
    for name in "abcde":
        namespace.create("configmaps", name)

    with clusters.default().subscribe(Query(CONFIG_MAPS, namespace.name), Object) as maps:
        assert names((await first(maps)).changed) == list("abcde")
        namespace.patch("configmaps", "a", data={"k": "v"})  # no event: Object has no `data`
        # Longer than any one read from the socket.
        namespace.patch("configmaps", "b", metadata={"annotations": {"a": "x" * 250_000}})
        assert names((await first(maps)).changed) == ["b"]
        namespace.delete("configmaps", "c")
        assert names((await first(maps)).deleted) == ["c"]


async def test_subscribers_share_one_watch_which_ends_with_the_last(
    clusters, control_plane, namespace
):
    query = Query(Resource("", "v1", "podtemplates"), namespace.name)

    async def wait_for_watches(count):
        def is_reached():
            labels = {"resource": "podtemplates", "verb": "WATCH", "scope": "namespace"}
            return control_plane.api.metric("apiserver_longrunning_requests", **labels) == count

        await asyncio.to_thread(wait_until, is_reached, f"{count} watches")

    template = {"spec": {"containers": [{"name": "a", "image": "a"}]}}
    with clusters.default().subscribe(query, Object) as staying:
        with contextlib.ExitStack() as stack:
            for _ in range(20):
                await first(stack.enter_context(clusters.default().subscribe(query, Object)))
            await wait_for_watches(1)
        namespace.create("podtemplates", "a", template=template)
        await first(staying, lambda batch: batch.changed)
    await wait_for_watches(0)


async def test_a_quiet_watch_keeps_its_place_by_bookmarks(control_plane, namespace, monkeypatch):
    monkeypatch.setattr(informer, "_WATCH_SECONDS", [4])  # a bookmark comes just before the end
    session = new_session()
    api = Api(session, functools.partial(access.from_kubeconfig, control_plane.kubeconfig))
    quiet = informer.Informer(api, Query(CONFIG_MAPS, namespace.name, "never=set"), Object)
    running = asyncio.create_task(quiet.run())
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(session.close)
        stack.callback(running.cancel)
        await asyncio.to_thread(wait_until, lambda: quiet.is_listed, "the list")
        version = int(namespace.create("configmaps", "a")["metadata"]["resourceVersion"])
        await asyncio.to_thread(wait_until, lambda: int(quiet._version) >= version, "a bookmark")
        assert not quiet.objects


async def test_an_object_that_does_not_fit_spoils_nothing_else(clusters, namespace):
    namespace.create("configmaps", "good", data={"1": "one"})
    namespace.create("configmaps", "bad", data={"x": "one"})

    with clusters.default().subscribe(Query(CONFIG_MAPS, namespace.name), Numbers) as maps:
        assert names((await first(maps)).changed) == ["good"]
        assert names(maps.unreadable) == ["bad"]
        namespace.delete("configmaps", "bad")
        namespace.patch("configmaps", "good", data={"x": "one"})
        await first(maps, lambda _: names(maps.unreadable) == ["good"])
        assert list(maps.objects.values()) == [Numbers({1: "one"})]


async def test_a_deeply_nested_object_is_read_like_any_other(clusters, namespace):
    revisions = "apps/v1/controllerrevisions"  # their data may be any JSON

    def create_deep(name):
        usual = sys.getrecursionlimit()
        sys.setrecursionlimit(10_000)  # for this test's own client
        try:
            data = functools.reduce(lambda inner, _: {']"[': [inner]}, range(600), {})
            namespace.create(revisions, name, data=data, revision=1)
        finally:
            sys.setrecursionlimit(usual)

    create_deep("listed")
    query = Query(Resource(*revisions.split("/")), namespace.name)
    with clusters.default().subscribe(query, Object) as watch:
        assert names((await first(watch)).changed) == ["listed"]
        create_deep("watched")
        assert names((await first(watch)).changed) == ["watched"]
        assert watch.error is None


async def test_an_absent_resource_or_object_is_told_apart(clusters, namespace):
    cluster = clusters.default()
    with cluster.subscribe(Query(Resource("example.com", "v1", "things")), Object) as things:
        batch = await first(things)
    assert (batch.is_listed, batch.error.is_absent) == (False, True)

    namespace.create("configmaps", "here", data={"1": "one"})
    assert await cluster.get(CONFIG_MAPS, namespace.name, "here", Numbers) == Numbers({1: "one"})
    with pytest.raises(ApiError, match="cannot get 'gone' among configmaps in namespace") as raised:
        await cluster.get(CONFIG_MAPS, namespace.name, "gone", Numbers)
    assert raised.value.is_absent
    for name in ("", "..", "x/../here", "here?"):
        with pytest.raises(ApiError):
            await cluster.get(CONFIG_MAPS, namespace.name, name, Numbers)


async def test_with_list_but_no_watch_permission_it_says_so_and_polls(
    control_plane, namespace, tmp_path
):
    token = namespace.account("reader")
    namespace.allow("reader", "configmaps", verbs=["list"])
    async with Clusters(control_plane.api.write_kubeconfig(tmp_path / "k", token)) as clusters:
        with clusters.default().subscribe(Query(CONFIG_MAPS, namespace.name), Object) as maps:
            await first(maps, lambda batch: "permission to watch configmaps" in str(batch.error))
            namespace.create("configmaps", "a")
            assert (await first(maps, lambda batch: batch.changed)).error


async def test_in_a_pod_it_uses_the_service_account_and_follows_its_token(
    control_plane, namespace, tmp_path, monkeypatch
):
    api = control_plane.api
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(urlsplit(api.url).port))
    monkeypatch.setattr(access, "SERVICE_ACCOUNT", tmp_path)
    (tmp_path / "ca.crt").write_bytes(api.ca_file.read_bytes())
    (tmp_path / "namespace").write_text(namespace.name)
    (tmp_path / "token").write_text("expired")
    namespace.pod("a", "198.51.100.1")
    config = KubernetesSdConfig(role="pod", namespaces={"own_namespace": True})

    async with Clusters(None) as clusters:
        [source] = kubernetes_sources(config, clusters, tmp_path)
        async with contextlib.aclosing(source.updates()) as updates:
            assert "HTTP 401" in str((await first(updates))["role pod"])
            (tmp_path / "token").write_text(namespace.account("reader", "pods"))
            found = (await first(updates, lambda update: update.get("objects")))["objects"]
            assert [each["__address__"] for each in found] == ["198.51.100.1:9100"]


async def test_equal_settings_name_the_same_cluster(clusters, control_plane, namespace, tmp_path):
    api = control_plane.api

    def named(role, token):
        settings = {"bearer_token": token, "tls_config": {"ca_file": str(api.ca_file)}}
        config = KubernetesSdConfig(role=role, api_server=api.url, **settings)
        return clusters.named_by(config, tmp_path)

    namespace.create("configmaps", "a")
    assert named("pod", api.token) is named("node", api.token)
    assert await named("pod", api.token).get(CONFIG_MAPS, namespace.name, "a", Object)
    with pytest.raises(ApiError, match="HTTP 401"):
        await named("pod", "another").get(CONFIG_MAPS, namespace.name, "a", Object)
    unused = weakref.ref(named("pod", "rotated"))
    assert unused() is None


async def test_a_ca_bundle_may_have_comments_in_any_script(clusters, control_plane, tmp_path):
    api = control_plane.api
    tls = {"ca": "# Tanúsítvány\n" + api.ca_file.read_text()}
    config = KubernetesSdConfig(
        role="pod", api_server=api.url, bearer_token=api.token, tls_config=tls
    )
    assert await clusters.named_by(config, tmp_path).get(NAMESPACES, "", "default", Object)


async def test_a_fault_in_a_watch_is_reported_and_tried_again(clusters, namespace, monkeypatch):
    with clusters.default().subscribe(Query(CONFIG_MAPS, namespace.name), Object) as maps:
        with monkeypatch.context() as broken:
            broken.setattr(informer, "_decode_page", None)
            assert "TypeError; see the log" in str((await first(maps)).error)
        await first(maps, lambda batch: batch.is_listed and not batch.error)


async def test_an_object_over_a_limit_keeps_its_last_targets_and_is_named(
    clusters, namespace, tmp_path, monkeypatch
):
    monkeypatch.setattr(views, "_MAX_TARGETS_PER_OBJECT", 3)
    monkeypatch.setattr(views, "MAX_TARGETS_PER_SOURCE", 4)
    config = KubernetesSdConfig(role="service", namespaces={"names": [namespace.name]})
    [source] = kubernetes_sources(config, clusters, tmp_path)

    def with_ports(count):
        return {"ports": [{"name": f"p{n}", "port": n + 1} for n in range(count)]}

    def services():
        return "".join(each.labels()["__meta_kubernetes_service_name"] for each in whole.entries)

    async def wait_for_problem(text):
        await first(updates, lambda update: text in str(update.get("role service")))

    namespace.create("services", "a", spec=with_ports(3))
    namespace.create("services", "b", spec=with_ports(2))
    async with contextlib.aclosing(source.updates()) as updates:
        whole = (await anext(updates))["objects"].whole
        await wait_for_problem("/b exceeds the limit of 4 targets for one role")
        assert services() == "aaa"
        namespace.patch("services", "a", spec=with_ports(2))
        await first(updates, lambda update: update == {"role service": ()})
        assert services() == "aabb"

        namespace.delete("services", "b")
        await first(updates, lambda _: services() == "aa")
        namespace.patch("services", "a", spec=with_ports(4))
        await wait_for_problem("/a exceeds the limit of 3 targets for one object")
        assert services() == "aa"


async def test_a_kubeconfig_can_take_its_token_from_a_plugin(control_plane, tmp_path):
    version = "client.authentication.k8s.io/v1"
    status = {"token": control_plane.api.token}
    reply = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    config = yaml.safe_load(control_plane.kubeconfig.read_text())
    config["users"][0]["user"] = {
        "exec": {"apiVersion": version, "command": "echo", "args": [reply]}
    }
    (tmp_path / "k").write_text(yaml.safe_dump(config), encoding="utf-8-sig", newline="\r\n")
    async with Clusters(tmp_path / "k") as clusters:
        assert await clusters.default().get(NAMESPACES, "", "default", Object)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), ("token: [hunter2", "not valid YAML"), ("a: b", "not a usable")],
)
async def test_a_bad_kubeconfig_is_an_error_that_quotes_no_secret(content, cause, tmp_path):
    if content:
        (tmp_path / "kubeconfig").write_text(content)
    async with Clusters(tmp_path / "kubeconfig") as clusters:
        with pytest.raises(ApiError, match=cause) as raised:
            await clusters.default().get(CONFIG_MAPS, "a", "b", Object)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("role", ["endpoints", "endpointslice"])
async def test_an_event_redoes_only_the_targets_that_it_touches(
    role, clusters, namespace, tmp_path
):
    pods = {
        f"198.51.100.{n}": {"kind": "Pod", "namespace": namespace.name, "name": f"pod-{n}"}
        for n in (1, 2, 3)
    }
    ports = [{"port": 9100}]
    listed = [{"ip": ip, "targetRef": pod} for ip, pod in pods.items()]
    namespace.create("endpoints", "app", subsets=[{"addresses": listed, "ports": ports}])
    namespace.create(
        "discovery.k8s.io/v1/endpointslices",
        "app-x",
        {"labels": {"kubernetes.io/service-name": "app"}},
        addressType="IPv4",
        endpoints=[{"addresses": [ip], "targetRef": pod} for ip, pod in pods.items()],
        ports=ports,
    )
    config = KubernetesSdConfig(role=role, namespaces={"names": [namespace.name]})
    [source], [late] = (kubernetes_sources(config, clusters, tmp_path) for _ in range(2))

    views_seen = set()

    async def next_values(updates, label):
        update = await first(updates, lambda update: any(update.values()))
        views_seen.add(update["objects"].whole)
        return [each.get(f"__meta_kubernetes_{label}") for part in update.values() for each in part]

    async with contextlib.aclosing(source.updates()) as updates:
        assert await next_values(updates, "pod_name") == [None] * 3
        namespace.pod("bystander", "198.51.100.9")
        namespace.pod("pod-2", "198.51.100.2")
        assert await next_values(updates, "pod_name") == ["pod-2"]
        namespace.create("services", "app", spec={"ports": ports})
        while (found := await next_values(updates, "service_name")) == [None]:
            pass  # the pod's status may arrive as an update of its own
        assert found == ["app"] * 3

        async with contextlib.aclosing(late.updates()) as late_updates:
            assert await next_values(late_updates, "service_name") == ["app"] * 3
            assert len(views_seen) == 1


async def test_a_selector_matches_what_its_query_selects(clusters, namespace):
    labels = {"a": {"k": "1"}, "b": {"k": "2", "x.io/y": "z"}, "c": {"k": ""}, "d": {}}
    for name, each in labels.items():
        namespace.create("configmaps", name, {"labels": each})

    def expression(operator, *values):
        return [{"key": "k", "operator": operator, "values": list(values)}]

    for written, expected in [
        ({}, "abcd"),
        ({"matchlabels": {"k": "1"}, "matchexpressions": []}, "a"),
        ({"matchlabels": {"k": "1"}, "matchLabels": {"k": ""}}, "c"),
        ({"matchExpressions": expression("In", "1", "")}, "ac"),
        ({"matchexpressions": expression("NotIn", "1")}, "bcd"),
        ({"matchExpressions": expression("DoesNotExist")}, "d"),
        ({"matchExpressions": expression("Exists"), "matchLabels": {"x.io/y": "z"}}, "b"),
    ]:
        selector = LabelSelector.model_validate(written)
        query = Query(CONFIG_MAPS, namespace.name, selector.query)
        with clusters.default().subscribe(query, Object) as maps:
            assert names((await first(maps)).changed) == list(expected)
        assert [name for name in labels if selector.matches(labels[name])] == list(expected)
