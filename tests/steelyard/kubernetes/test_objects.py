import msgspec

from steelyard.kubernetes.objects import Pod


def pod(name, **metadata):
    spec = {"containers": [{"name": "app", "ports": [{"containerPort": 80}]}]}
    text = msgspec.json.encode({"metadata": {"name": name, **metadata}, "spec": spec})
    return msgspec.json.decode(text, type=Pod)


def test_replicas_hold_one_copy_of_what_they_have_in_common():
    owners = [{"kind": "ReplicaSet", "name": "web"}]
    one, other = (pod(name, labels={"app": "web"}, ownerReferences=owners) for name in "ab")
    assert one.metadata.labels is other.metadata.labels
    assert one.metadata.owner_references is other.metadata.owner_references
    assert one.spec.containers is other.spec.containers
    assert pod("a", namespace="team").metadata.namespace is (
        pod("b", namespace="team").metadata.namespace
    )
    assert pod("c", labels={"app": "db"}).metadata.labels == {"app": "db"}


def test_absent_parts_keep_their_types():
    metadata = pod("a").metadata
    assert (metadata.labels, metadata.annotations, metadata.owner_references) == ({}, {}, ())
