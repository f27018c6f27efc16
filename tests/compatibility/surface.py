"""The public surface as sets of facts, each a pair of a subject and a claim about it.

The same functions describe a release and today's code, and `breaks` compares the two.
"""

import itertools
import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

from prometheus_client.parser import text_string_to_metric_families

from lab import loopback, stack
from lab.processes import wait_until
from lab.servers import run
from tests.compatibility import reports
from tests.compatibility.releases import FOLDER
from tests.metricsd.builders import constant, datasource, pipeline, resource, step


def breaks(then, now):
    """What a program written for `then` could trip over: a fact gone, or a new requirement."""
    subjects = {subject for subject, _ in then}
    gone = [f"{s}: no longer {c}" for s, c in then - now if not c.startswith("requires ")]
    new = [f"{s}: now {c}" for s, c in now - then if c.startswith("requires ") and s in subjects]
    return sorted(gone + new)


def write(path, facts):
    """One subject on each line, then its claims."""
    with path.open("w") as file:
        for subject, group in itertools.groupby(sorted(facts), key=lambda fact: fact[0]):
            print(subject, *(claim for _, claim in group), sep=" | ", file=file)


def read(path):
    lines = (line.split(" | ") for line in path.read_text().splitlines())
    return {(subject, claim) for subject, *claims in lines for claim in claims}


def _output(program, *arguments, env=None):
    done = run(program, *arguments, env={**os.environ, **(env or {})})
    assert done.returncode == 0, done.stderr
    return done.stdout


def introspected(part, env=None, python=sys.executable):
    return set(map(tuple, json.loads(_output(python, FOLDER / "introspect.py", part, env=env))))


def flags(env=None):
    def help_of(command):
        return _output(*command.split(), "--help", env=env)

    top = help_of("steelyard")
    listed = "".join(re.findall(r"(?im)^.*commands:\n((?:  .*\n)+)", top))
    commands = ["steelyard-allocator", "steelyard-metricsd"]
    commands += [f"steelyard {name}" for name in re.findall(r"(?m)^  (\S+)", listed)]
    with ThreadPoolExecutor(2) as pool:
        helps = {"steelyard": top, **dict(zip(commands, pool.map(help_of, commands), strict=True))}
    return {fact for command, text in helps.items() for fact in flags_in_help(command, text)}


def flags_in_help(command, text):
    yield command, "is a command"
    arguments = "".join(re.findall(r"(?m)^Arguments:\n((?:  .*\n)+)", text))
    for position, entry in enumerate(re.findall(r"(?m)^  \S.*\n(?:   .*\n)*", arguments)):
        yield command, f"takes argument {position}" + "..." * entry.split()[0].endswith("...")
        if "required]" in entry:
            yield command, f"requires argument {position}"
    for entry in re.findall(r"(?m)^  -.*\n(?:   .*\n)*", text):
        words = entry.strip().split("  ")[0].split()
        value = " ".join(word for word in words if not word.startswith(("-", "/")))
        # Lines are also broken at hyphens.
        notes = " ".join(re.sub(r"(?<=\w-)\n +", "", entry).split())
        notes = "".join(re.findall(r"\[((?:env var|default|required).*)\]$", notes))
        for flag in (word.rstrip(",") for word in words if word.startswith("-")):
            subject = f"{command} {flag}"
            if "required" in notes:
                yield command, f"requires {flag}"
            yield subject, "takes a value" if value else "is a switch"
            for choice in re.findall(r"[\w-]+", value) if "|" in value else ():
                yield subject, f"may be {choice}"
            for variable in re.findall(r"[A-Z]+_[A-Z_]+", notes):
                yield subject, f"${variable}"
            for default in re.findall(r"default: ([^;]+)", notes):
                yield subject, f"default {default}"


def config_keys(schemas):
    """By their paths in the file, since the schemas' definitions have internal names."""
    facts = set()
    for name in "allocator", "metricsd":
        schema = json.loads((schemas / f"{name}.json").read_text())
        facts.update(keys_in_schema(name, schema, schema["definitions"]))
    return facts


def keys_in_schema(path, schema, definitions, within=()):
    if not isinstance(schema, dict):
        return
    children = [(path, each) for key in ("allOf", "anyOf", "oneOf") for each in schema.get(key, ())]
    if (name := schema.get("$ref", "").rpartition("/")[2]) and name not in within:
        within = (*within, name)
        children.append((path, definitions[name]))
    if "then" in schema:
        children.append((schema["if"]["properties"]["kind"]["const"], schema["then"]))
    children += [(f"{path}.{key}", each) for key, each in schema.get("properties", {}).items()]
    children += [(f"{path}[]", schema.get("items"))]
    children += [(f"{path}.*", schema.get("additionalProperties"))]
    for child in children:
        yield from keys_in_schema(*child, definitions, within)

    types = schema.get("type", [])
    for kind in [types] if isinstance(types, str) else types:
        yield path, kind
    for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield path, "null" if value is None else f"may be {json.dumps(value)}"
    for key in schema.get("required", ()):
        yield path, f"requires {key}"
    if "default" in schema:
        yield path, f"default {json.dumps(schema['default'])}"


def metricsd_rules():
    """They use every kind of resource and step, so that every metric has a series."""
    return [
        datasource("idle", constant(a=0.1, b=0.9, c=0.5, d=0.7)),
        datasource("stalled", constant(d=1)),
        resource("Knowledge", "names", mapping={"a.example": "a"}),
        pipeline(filters=[step("stalled")], weighers=[step("idle")]),
    ]


def allocator_config(metricsd):
    link = {"address": metricsd.grpc_address, "load_pipeline": "p"}
    on = {"reports": {"enabled": True}, "sizing": {"target_load": 50}}
    return stack.allocator_config({"app": ["a"]}, ["c0"], "1s", metricsd=link, max_load=100, **on)


def monitors_config(folder, api):
    """One metric exists only with prometheus_cr. `api` stands in for the API server."""
    kubeconfig = {
        "clusters": [{"name": "x", "cluster": {"server": api.url}}],
        "users": [{"name": "x", "user": {"token": "x"}}],
        "contexts": [{"name": "x", "context": {"cluster": "x", "user": "x"}}],
        "current-context": "x",
    }
    return stack.allocator_config({"app": ["a"]}, ["c0"], "1s") | {
        "kube_config_file_path": str(stack.write_yaml(folder / "kubeconfig", kubeconfig)),
        "prometheus_cr": {"enabled": True, "service_monitor_selector": {}},
    }


_SHARED_ROUTES = ["/livez", "/readyz", "/metrics", "/", "/ui/problems"]
_ALLOCATOR_ROUTES = [
    *("/scrape_configs", "/jobs", "/jobs/app/targets", "/jobs/app/targets?collector_id=c0"),
    *("/jobs/app/targets?collector_id=unknown", "/jobs/unknown/targets?collector_id=c0"),
    *("/ui/collector?name=c0", "/ui/jobs", "/ui/job?name=app", "/ui/targets", "/ui/dropped"),
    *("/ui/target?job=app&name=a", "/ui/moves", "/debug/", "/debug/collector", "/debug/job"),
    *("/debug/jobs", "/debug/scrape_configs", "/debug/target", "/debug/targets"),
    *("/collector_setup", "/sizing", "/sizing?pool=unknown"),
]
_REMOTE_WRITE = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
_ALLOCATOR_POSTS = [
    ("/v1/metrics?collector_id=c0", {"json": {"resourceMetrics": []}}),
    ("/api/v1/write?collector_id=c0", {"data": b"\0", "headers": _REMOTE_WRITE}),  # no series
]
_METRICSD_ROUTES = [
    "/ui/pipeline?name=p",
    "/ui/rank?pipeline=p",
    "/ui/datasource?name=idle",
    "/ui/decisions",
]
_NODES = {"items": [{"metadata": {"name": name}} for name in "ad"]}
_METRICSD_POSTS = [
    ("/scheduler/nova/external", {"hosts": [{"host": "a"}], "weights": {"a": 1}}),
    ("/scheduler/nova/external?pipeline=unknown", {"hosts": []}),
    ("/extender/p/filter", {"NodeNames": ["a", "d"]}),
    ("/extender/p/filter", {"Nodes": _NODES}),
    ("/extender/p/prioritize", {"NodeNames": ["a", "b"]}),
]


def routes(allocator, metricsd):
    """Each request's status and content type, and the shape of its JSON."""
    reports.wait_placed(allocator)
    metricsd.wait_ready()
    wait_until(lambda: allocator.get("/sizing").ok, "the first advice")
    calls = [("allocator", "GET", path, {}) for path in _SHARED_ROUTES + _ALLOCATOR_ROUTES]
    calls += [("metricsd", "GET", path, {}) for path in _SHARED_ROUTES + _METRICSD_ROUTES]
    calls += [("metricsd", "POST", path, {"json": body}) for path, body in _METRICSD_POSTS]
    calls += [("metricsd", "POST", "/ui/rank", {"data": {"pipeline": "p"}})]
    calls += [("allocator", "POST", path, sent) for path, sent in _ALLOCATOR_POSTS]
    urls, facts = {"allocator": allocator.url, "metricsd": metricsd.url}, set()
    with loopback.session() as session:
        for name, method, path, sent in calls:
            reply = session.request(
                method, urls[name] + path, allow_redirects=False, timeout=30, **sent
            )
            kind = reply.headers.get("Content-Type", "").partition(";")[0]
            claims = [f"{reply.status_code} {kind}".strip()]
            claims += _shape("$", reply.json()) if kind == "application/json" else []
            facts.update((f"{name} {method} {path}", claim) for claim in claims)
    return facts


def _shape(path, value):
    yield f"{path} is {type(value).__name__}"
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _shape(f"{path}.{key}", each)
    elif isinstance(value, list):
        for each in value:
            yield from _shape(f"{path}[]", each)


# Alerts select on these labels' values, which come from the code and not from the config.
_ENUMERATED = {"kind", "reason", "result", "state", "strategy", "weight_source"}


def metrics(allocator, metricsd, allocator_with_monitors):
    # The histograms have no series before the first calls.
    reports.wait_placed(allocator)
    metricsd.wait_ready()
    _output("steelyard", "status", f"--metricsd={metricsd.grpc_address}")
    wait_until(lambda: allocator.metric("steelyard_allocator_metricsd_connected"), "the stream")
    daemons = ("allocator", allocator), ("allocator", allocator_with_monitors)
    return {
        fact
        for name, daemon in (*daemons, ("metricsd", metricsd))
        for fact in metrics_in_text(name, daemon.get("/metrics").text)
    }


def metrics_in_text(daemon, text):
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            subject = f"{daemon} {sample.name}"
            yield subject, family.type
            for label, value in sample.labels.items():
                yield subject, f"{label}={value}" if label in _ENUMERATED else f"label {label}"
