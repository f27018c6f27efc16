import pytest

from allocator.api import search
from allocator.config.jobs import Global, Job
from allocator.targets.packing import entry_of
from allocator.targets.target import TargetBuilder, discovered_labels

PROBE = {"__metrics_path__": "/probe", "__param_target": "https://a.example/", "instance": "a"}


@pytest.mark.parametrize(
    ("address", "labels", "text", "is_found"),
    [
        ("h:1", {"team": "ÜBER"}, "über", True),
        ("h:1", {"team": 'Say "Hi"'}, 'say "hi"', True),
        ("h:1", {"__meta_kubernetes_pod_name": "web-0"}, "WEB-", True),
        ("h:1", {"note": "a\nb"}, "nb", False),
        ("h:1", {}, "h:1/metrics", True),
        ("h:1", {}, "HTTP://H:1", True),
        ("h:1", {}, "http://me:secret@h:1/metrics/", True),
        ("h:1", {}, "http://h:1/other", False),
        ("h:10", {}, "http://h:1/metrics", False),
        ("h", {}, "https://h:443/metrics", True),
        ("[2001:DB8::1]:9100", {}, "http://[2001:db8::1]:9100/metrics", True),
        ("h:1", PROBE, "http://h:1/probe?target=https%3A%2F%2Fa.example%2F", True),
        ("h:1", PROBE, "http://h:1/probe?target=b", False),
        ("h:1", PROBE, "https://a.example/", True),
        ("h:1", {"__param_token": "right"}, "http://h:1/metrics?token=<secret>", True),
        ("h:1", {}, "http://[h:1/", False),
        ("h:1", {}, "http://h:port/", False),
    ],
)
def test_what_a_search_finds(address, labels, text, is_found):
    discovered = {"__address__": address, **labels}
    builder = TargetBuilder(Job(job_name="app").inheriting(Global()))
    assert search.finder(text)(builder.build(discovered, entry_of(discovered))) is is_found


@pytest.mark.parametrize("text", ["token=ann", "https://b/?token=ann", "h:1/metrics?key=ann"])
def test_without_masking_a_search_tells_secrets_apart(text):
    builder = TargetBuilder(Job(job_name="app").inheriting(Global()))

    def finds(name):
        labels = {"__address__": "h:1", "instance": f"https://b/?token={name}", "__param_key": name}
        return search.finder(text, mask=False)(builder.build(labels, entry_of(labels)))

    assert (finds("ann"), finds("bob")) == (True, False)


@pytest.mark.parametrize(
    ("url", "names_kept", "names_dropped"),
    [
        ("http://h:1/metrics", True, True),
        ("H:1/metrics", True, True),
        ("http://h:1", True, True),
        ("http://h:1/other", False, True),  # a dropped target has no final path
        ("http://h:10/metrics", False, False),
    ],
)
def test_a_url_names_a_target(url, names_kept, names_dropped):
    labels = {"__address__": "h:1"}
    keeping = Job(job_name="app")
    dropping = Job.model_validate({"job_name": "app", "relabel_configs": [{"action": "drop"}]})
    kept, drop = (
        TargetBuilder(job.inheriting(Global())).build(labels, entry_of(labels))
        for job in (keeping, dropping)
    )
    assert bool(list(search.named(url, [kept]))) is names_kept
    assert search.is_name_of(url, drop, discovered_labels(drop)) is names_dropped
