"""How the pages and the command line's tables keep targets' secrets out of what they show."""

from collections.abc import Collection, MutableMapping

from steelyard.daemon.label_secrets import masked_labels, masked_value, secrets_in
from steelyard.v1 import allocator_pb2 as pb


def ask_for_masking(request: object) -> None:
    """A request whose reply can hold no label has no such field."""
    if hasattr(request, "mask_secrets"):
        request.mask_secrets = True


def mask_older_reply(reply: object) -> None:
    """Masks what an allocator too old to know `mask_secrets` sends. A masked reply is unchanged."""
    match reply:
        case pb.ListTargetsResponse():
            for target in reply.targets:
                _mask_kept(target, {})
        case pb.ListDroppedTargetsResponse():
            for drop in reply.targets:
                _mask_together(drop.discovered_labels)
        case pb.ExplainTargetResponse():
            for kept in reply.kept:
                _mask_kept(kept.target, kept.discovered_labels)
            for drop in reply.dropped:
                _mask_together(drop.discovered_labels, drop.read_labels)
        case pb.ListMovesResponse():
            for move in reply.moves:
                move.instance = masked_value("instance", move.instance)


def _mask_kept(target: pb.Target, discovered: MutableMapping[str, str]) -> None:
    secrets = _mask_together(target.labels, discovered)
    target.assignment.instance = masked_value("instance", target.assignment.instance, secrets)


def _mask_together(*label_sets: MutableMapping[str, str]) -> Collection[str]:
    """One set may hold a copy of another's secret. Returns the secrets."""
    secrets = {secret for labels in label_sets for secret in secrets_in(labels)}
    for labels in label_sets:
        labels.update(masked_labels(labels, secrets))
    return secrets
