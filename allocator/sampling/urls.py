"""The request that a collector would make for a target."""

import re
from collections.abc import Mapping
from urllib.parse import quote, urlencode

from allocator.config.jobs import Job, ScrapeProtocol

_DEFAULT_PORTS = {"http": 80, "https": 443}
_ADDRESS = re.compile(r"(?P<host>[\w.-]+|\[[0-9A-Fa-f:.]+(%[\w.-]+)?\])(:(?P<port>[0-9]{1,5}))?")
_TEXT_FORMATS: dict[ScrapeProtocol, str] = {  # in Prometheus's order of preference
    "OpenMetricsText1.0.0": "application/openmetrics-text;version=1.0.0",
    "OpenMetricsText0.0.1": "application/openmetrics-text;version=0.0.1",
    "PrometheusText1.0.0": "text/plain;version=1.0.0",
    "PrometheusText0.0.4": "text/plain;version=0.0.4",
}


def scrape_url(job: Job, labels: Mapping[str, str]) -> str:
    """From the final labels, and already encoded. Raises ValueError, which quotes no label."""
    scheme = labels.get("__scheme__", "")
    if scheme not in _DEFAULT_PORTS:
        raise ValueError("its scheme is neither http nor https")
    address = _ADDRESS.fullmatch(labels.get("__address__", ""))
    if not address or not 0 < (port := int(address["port"] or _DEFAULT_PORTS[scheme])) < 2**16:
        raise ValueError("its address is not a host and port")

    params = dict(job.params or {})
    for label, value in labels.items():
        if (name := label.removeprefix("__param_")) != label:
            params[name] = [value, *params.get(name, ())[1:]]
    query = urlencode(sorted(params.items()), doseq=True)
    path = quote(labels.get("__metrics_path__", "").removeprefix("/"), safe="/$&+,:;=@")
    return f"{scheme}://{address['host']}:{port}/{path}{'?' if query else ''}{query}"


def accept_header(job: Job) -> str:
    """The job's text formats, since an exporter's samples can differ by format."""
    wanted = [name for name in job.scrape_protocols or _TEXT_FORMATS if name in _TEXT_FORMATS]
    types = [*(_TEXT_FORMATS[name] for name in dict.fromkeys(wanted)), "text/plain", "*/*"]
    return ",".join(f"{each};q=0.{9 - index}" for index, each in enumerate(types))
