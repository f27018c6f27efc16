"""What sampling must not call or send. Each refusal completes "it could not be sampled: "."""

import socket
from collections.abc import Mapping
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from allocator.config.jobs import Job
from allocator.config.settings import Sampling
from steelyard.daemon.http_client import Header, HttpClient

USE_REPORTS = "turn on steelyard.reports to measure it"

_LINK_LOCAL_OR_METADATA = [
    ip_network("169.254.0.0/16"),
    ip_network("fe80::/10"),
    ip_network("fd00:ec2::/32"),  # AWS
    ip_network("fd20:ce::254"),  # Google Cloud
    ip_network("168.63.129.16"),  # Azure
    ip_network("100.100.100.200"),  # Alibaba Cloud
    ip_network("192.0.0.192"),  # Oracle Cloud
]
# These end in an IPv4 address: mapped, compatible, translated, and NAT64's two.
_ENDING_IN_IPV4 = [
    ip_network(each)
    for each in ("::ffff:0:0/96", "::/96", "::ffff:0:0:0/96", "64:ff9b::/96", "64:ff9b:1::/48")
]


def job_refusal(job: Job, *, relabels: bool) -> str | None:
    if not relabels:
        return (
            "filter_strategy skips relabeling, so the URL that collectors scrape is unknown; "
            "set it to relabel-config"
        )
    if job.proxy_url or job.proxy_from_environment:
        return f"its job uses a proxy, and sampling neither uses nor bypasses one; {USE_REPORTS}"
    return None


def target_refusal(job: Job, labels: Mapping[str, str], settings: Sampling) -> str | None:
    is_probe = "__param_target" in labels or "target" in (job.params or ())
    if is_probe and not settings.allow_probes:
        return (
            "it probes a third party (__param_target); "
            "set steelyard.sampling.allow_probes to sample it"
        )
    tls = job.tls_config
    if labels.get("__scheme__") == "https" and tls and tls.ca_file and not tls.insecure_skip_verify:
        # The system's authorities are no substitute: the job trusts only its own.
        return "sampling reads no file, so it lacks the job's ca_file; give it as tls_config.ca"
    return None


def address_refusal(address: str, settings: Sampling) -> str | None:
    """For a resolved address, just before connecting. What is not an IP address is refused."""
    if (parsed := _parse(address)) is None:
        return "its address did not resolve to an IP address"
    is_guarded = any(each in net for each in _forms(parsed) for net in _LINK_LOCAL_OR_METADATA)
    if is_guarded and not settings.allow_link_local:
        return (
            "it resolves to a link-local or cloud metadata address; "
            "set steelyard.sampling.allow_link_local to sample it"
        )
    return None


def inline_credentials(job: Job) -> HttpClient:
    """The job's headers and credentials, less those in files.

    A file is meant to be the collector's. Here, the same path may hold the allocator's own token.
    """
    basic, bearer = job.basic_auth, job.effective_authorization
    headers = job.http_headers or {}
    return HttpClient.model_construct(
        basic_auth=None if basic and (basic.username_file or basic.password_file) else basic,
        authorization=None if bearer and bearer.credentials_file else bearer,
        http_headers={
            name: Header.model_construct(values=header.values, secrets=header.secrets)
            for name, header in headers.items()
        },
    )


def withheld_credential(job: Job) -> str | None:
    """Names one that a collector would send, and sampling does not."""
    sent, tls = inline_credentials(job), job.tls_config
    if (
        (sent.basic_auth, sent.authorization) != (job.basic_auth, job.effective_authorization)
    ) or any(header.files for header in (job.http_headers or {}).values()):
        return "credential from a file"
    if job.oauth2:
        return "OAuth 2 token"
    return "client certificate" if tls and (tls.cert or tls.cert_file) else None


def _parse(address: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(address.partition("%")[0])
    except ValueError:
        try:
            return IPv4Address(socket.inet_aton(address))  # octal, hex, or fewer than four parts
        except (OSError, ValueError):
            return None


def _forms(address: IPv4Address | IPv6Address) -> list[IPv4Address | IPv6Address]:
    """The address, and any IPv4 address that it stands for."""
    if isinstance(address, IPv4Address):
        return [address]
    if any(address in network for network in _ENDING_IN_IPV4):
        return [address, IPv4Address(address.packed[-4:])]
    return [address, *filter(None, [address.sixtofour, *(address.teredo or ())])]
