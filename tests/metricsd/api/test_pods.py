import msgspec
import pytest

from metricsd.api.pods import Pod
from metricsd.config import attribute_names
from steelyard.attributes import of_request_spec

HOSTNAME = "kubernetes.io/hostname"


def pod(metadata=None, **spec):
    return msgspec.convert({"metadata": metadata or {}, "spec": spec}, Pod)


def container(cpu, memory="0", **more):
    return {"image": "app:1", "resources": {"requests": {"cpu": cpu, "memory": memory}}, **more}


def requiring(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


def term(key, operator, *values, kind="matchExpressions"):
    return {kind: [{"key": key, "operator": operator, "values": values}]}


def test_a_pods_attributes():
    owners = [{"kind": "Other"}, {"kind": "Job", "controller": True}]
    found = pod(
        {
            "namespace": "shop",
            "labels": {"app.kubernetes.io/name": "db"},
            "ownerReferences": owners,
        },
        containers=[container("250m", "1Gi"), container("2", "512Mi")],
        priorityClassName="high",
        nodeSelector={"topology.kubernetes.io/zone": "z1"},
    )
    assert found.attributes() == {
        "operation": "create",
        "namespace": "shop",
        "labels.app.kubernetes.io/name": "db",
        "owner_kind": "Job",
        "priority_class": "high",
        "availability_zone": "z1",
        "image": "app:1",
        "vcpus": "2.25",
        "memory_mb": "1536",
        "disk_gb": "0",
    }


@pytest.mark.parametrize(
    ("spec", "vcpus"),
    [
        ({"initContainers": [container("4"), container("3")]}, "4"),
        ({"initContainers": [container("1", restartPolicy="Always")]}, "3"),
        ({"initContainers": [container("1", restartPolicy="Always"), container("4")]}, "5"),
        ({"overhead": {"cpu": "100m"}}, "2.1"),
        ({"resources": {"requests": {"cpu": "8"}}}, "8"),
    ],
)
def test_its_size_is_the_most_that_it_needs_at_once(spec, vcpus):
    assert pod(containers=[container("2")], **spec).attributes()["vcpus"] == vcpus


@pytest.mark.parametrize(
    ("spec", "pinned"),
    [
        (requiring(term("metadata.name", "In", "a", kind="matchFields")), True),
        (requiring(term(HOSTNAME, "In", "a")), True),
        ({"nodeSelector": {HOSTNAME: "a"}}, True),
        ({}, False),
        (requiring(term(HOSTNAME, "In", "a", "b")), False),
        (requiring(term(HOSTNAME, "NotIn", "a")), False),
        (requiring(term(HOSTNAME, "In", "a"), term("zone", "In", "a")), False),
    ],
)
def test_a_pod_is_pinned_only_if_it_names_one_node(spec, pinned):
    assert pod(**spec).is_pinned() == pinned


def test_the_spelling_advice_knows_just_the_attributes_of_pods_and_of_novas_requests():
    class Full(dict):
        """A Nova object in which every field is set."""

        def get(self, name, default=None):
            given = {"nova_object.data": self, "root_gb": 1, "extra_specs": {"a": "b"}}
            return given.get(name, self)

    names = {*pod({"labels": {"a": "b"}}).attributes(), *of_request_spec(Full())}
    prefixed = {f"{prefix}.a" for prefix in attribute_names._PREFIXES}
    assert names == {*attribute_names._BUILT_IN, *prefixed}
