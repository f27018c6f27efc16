"""Asking a running allocator what it serves."""

from urllib.parse import quote_plus


def served(daemon, job="app"):
    """Each collector's addresses, or None while the job's targets are not known."""
    reply = daemon.get(f"/jobs/{quote_plus(job)}/targets")
    if reply.status_code == 503:
        return None
    return {
        name: {g["targets"][0] for g in share["targets"]} for name, share in reply.json().items()
    }
