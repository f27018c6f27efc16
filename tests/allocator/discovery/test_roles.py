import random

import msgspec

from allocator.discovery import roles
from steelyard.kubernetes.objects import Pod

ALONE = roles.Related(lambda _kind, _key: None, frozenset())


def pod(chance):
    """Few choices, so that pods often have some parts in common and differ in others."""

    def pairs():
        return {name: chance.choice(["", "x", "y"]) for name in chance.sample("ab", k=1)}

    def containers():
        ports = [{"containerPort": chance.choice([80, 81]), "name": chance.choice(["", "web"])}]
        return [{"name": "app", "image": chance.choice("ij"), "ports": chance.choice([ports, []])}]

    statuses = [{"name": "app", "containerID": chance.choice(["", "1", "2"])}]
    manifest = {
        "metadata": {"name": chance.choice("pq"), "labels": pairs(), "annotations": pairs()},
        "spec": {"containers": containers(), "initContainers": containers()},
        "status": {"podIP": "192.0.2.1", "containerStatuses": statuses},
    }
    return msgspec.convert(manifest, Pod)


def test_a_pods_labels_do_not_depend_on_the_pods_before_it():
    chance = random.Random(1)
    pods = [pod(chance) for _ in range(200)]
    together = [list(roles.pod_targets(each, ALONE)) for each in pods]
    for each, found in zip(pods, together, strict=True):
        for remembered in roles._container, roles._container_port, roles._labels_and_annotations:
            remembered.cache_clear()
        assert len(found) == 2
        assert list(roles.pod_targets(each, ALONE)) == found
