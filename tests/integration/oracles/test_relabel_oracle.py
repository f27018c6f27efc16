"""Relabeling, identity and rule validation, compared with promtool on generated input."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from allocator.config.jobs import Global, Job
from allocator.config.rules import Action, Rule
from allocator.discovery.groups import expand
from allocator.targets.target import TargetBuilder
from allocator.targets.target_set import TargetSet
from lab import fleet
from lab.servers import run

CHAINS = 200
# Prometheus gives these to every target before relabeling, and Steelyard does not.
HISTOGRAM_LABELS = {
    ("__always_scrape_classic_histograms__", "false"),
    ("__convert_classic_histograms_to_nhcb__", "false"),
    ("__scrape_native_histograms__", "false"),
}
NAMES = ["a", "b", "ab", "__meta_x", "__meta_y", "__tmp", "job", "instance", "__param_p"]
VALUES = [
    "",
    "1",
    "x",
    "X",
    "x;1",
    "a",
    "foo-bar",
    "Straße",
    "ΟΔΟΣ",
    "İǆᾳ",
    "$1",
    "10.0.0.1:80",
    "true",
]
REGEXES = [
    *("(.*)", "(.+)", ".*", "", "x", "x|1", "(?i)x", "(x);(.*)", "(.*);(.*)", "(x)?(.*)", "true"),
    *(r"(?P<head>\w+)-(?P<tail>\w+)", r"([^:]+)(?::(\d+))?", r"\pL+", "[[:upper:]]+", "(.)(.*)"),
    *(r"(?U)(.+)(.*)", r"\Qx;\E(.)", "^(a)$", r"\d+"),
]
REPLACEMENTS = [
    "$1",
    "${1}",
    "$2",
    "$1x",
    "${1}x",
    "$0",
    "$$1",
    "$",
    "${",
    "${}",
    "$01",
    "$9",
    "",
    "v",
    "$tail.$head",
    "$1:$2",
    "$é",
]


def random_rule(rng):
    action = rng.choices(list(Action), [9, 0.6, 1, 0.2, 0.5, 1, 2, 1, 0.5, 1, 1])[0]
    if action is Action.LABELMAP:
        # No two labels map to one name: Prometheus's result would depend on its map order.
        regex, name = rng.choice(
            [("__meta_(.+)", "$1"), ("(a.*)", "m_${1}"), ("b", "a"), ("(a)", "${1}b")]
        )
        return {"action": action.value, "regex": regex, "replacement": name}
    if action in (Action.LABELDROP, Action.LABELKEEP):
        return {
            "action": action.value,
            "regex": rng.choice(["a.*", "__meta_.*", "b|job", "__.*|a"]),
        }

    sources = rng.choices(
        [*NAMES, "__address__", "__scheme__", "__scrape_interval__"], k=rng.choice([0, 1, 1, 2])
    )
    rule = {"action": action.value, "source_labels": sources}
    if action not in (Action.KEEP, Action.DROP):
        rule["target_label"] = rng.choice(NAMES)
    if action is Action.HASHMOD:
        rule["modulus"] = rng.choice([1, 7, 2**63 + 1])
    if action in (Action.REPLACE, Action.KEEP, Action.DROP):
        rule |= rng.choice([{}, {}, {"separator": "-"}, {"separator": ""}])
        rule |= {"regex": rng.choice(REGEXES)} if rng.random() < 0.8 else {}
    if action is Action.REPLACE:
        rule |= {"replacement": rng.choice(REPLACEMENTS)} if rng.random() < 0.7 else {}
        if rng.random() < 0.2:
            rule["target_label"] = rng.choice(
                ["${1}", "n_$1", "a.b", "__address__", "__scrape_timeout__"]
            )
    return rule


def random_job(seed):
    rng = random.Random(seed)
    values = [*VALUES, "x\ny"]
    addresses = ["127.0.0.1:1", "127.0.0.2:1", "portless"]
    groups = [
        {
            "targets": [rng.choice(addresses)],
            "labels": {name: rng.choice(values) for name in rng.sample(NAMES, rng.randrange(5))},
        }
        for _ in range(30)
    ]
    return {
        "job_name": f"job-{seed}",
        "scrape_interval": rng.choice(["90s", "5s", "14d"]),
        "params": {"p": ["first", "second"]},
        "static_configs": groups,
        "relabel_configs": [random_rule(rng) for _ in range(rng.randint(1, 7))],
    }


def promtool_targets(promtool, folder, job):
    path = folder / f"{job['job_name']}.json"
    path.write_text(json.dumps({"scrape_configs": [job]}))
    for timeout in "100ms", "1s", "10s":  # it waits this long, and prints what has come by then
        result = run(
            promtool, "check", "service-discovery", f"--timeout={timeout}", path, job["job_name"]
        )
        assert result.returncode == 0, result.stderr
        if found := json.loads(result.stdout):
            return {frozenset(target["labels"].items()) for target in found if target["labels"]}
    pytest.fail("promtool found nothing")


def our_targets(job):
    parsed = Job.model_validate(job).inheriting(Global())
    target_set = TargetSet(TargetBuilder(parsed))
    found = (labels for g in parsed.static_configs for labels in expand(g.targets, g.labels, {}))
    target_set.commit({"": target_set.prepare("", found)})
    return [frozenset(target.labels.items()) for target in target_set.targets()]


def test_generated_chains_give_promtools_targets(current_promtool, tmp_path):
    jobs = [random_job(seed) for seed in range(CHAINS)]
    with ThreadPoolExecutor(4) as pool:
        expected = list(
            pool.map(lambda job: promtool_targets(current_promtool, tmp_path, job), jobs)
        )

    for job, theirs in zip(jobs, expected, strict=True):
        ours = our_targets(job)
        assert set(ours) == {labels - HISTOGRAM_LABELS for labels in theirs}, job["relabel_configs"]
        assert len(ours) == len(theirs), "equal labels must be one target"
    assert sum(map(len, expected)) > 10 * CHAINS, "the chains drop too much to prove anything"


def test_a_typical_kubernetes_chain_gives_promtools_targets(current_promtool, tmp_path):
    groups = [
        {"targets": [pod.address], "labels": fleet.labels(pod, True)} for pod in fleet.fleet(200, 1)
    ]
    job = {"job_name": "pods", "static_configs": groups, "relabel_configs": fleet.relabel_chain()}
    theirs = promtool_targets(current_promtool, tmp_path, job)
    assert len(theirs) == 200
    assert set(our_targets(job)) == {labels - HISTOGRAM_LABELS for labels in theirs}


@pytest.mark.parametrize(
    "rule",
    [
        {"action": "labelmap", "regex": "__(.*histograms.*)__"},
        {"action": "keep", "source_labels": ["__scrape_native_histograms__"], "regex": "true"},
        {
            "action": "keepequal",
            "source_labels": ["on"],
            "target_label": "__scrape_native_histograms__",
        },
        {"source_labels": ["__convert_classic_histograms_to_nhcb__"], "target_label": "nhcb"},
    ],
)
def test_rules_read_the_jobs_histogram_settings(rule, current_promtool, tmp_path):
    job = {
        "job_name": "native",
        "scrape_native_histograms": True,
        "static_configs": [{"targets": ["127.0.0.1:1"], "labels": {"on": "true"}}],
        "relabel_configs": [rule],
    }
    [ours], [theirs] = our_targets(job), promtool_targets(current_promtool, tmp_path, job)
    unchanged = HISTOGRAM_LABELS | {("__scrape_native_histograms__", "true")}
    assert ours == theirs - unchanged


def test_we_refuse_exactly_the_rules_that_promtool_refuses(current_promtool, tmp_path):
    rng = random.Random(0)
    keys = {
        "source_labels": [[], ["a"]],
        "separator": [";", "-"],
        "regex": ["(.*)", "a", "a", "(", r"\C", r"(a)\1", "a)|(?:b"],
        "modulus": [0, 3],
        "target_label": ["a", "a", ""],
        "replacement": ["$1", "b", ""],
    }
    rules = [
        {"action": action.value} | {k: rng.choice(v) for k, v in keys.items() if rng.random() < 0.4}
        for action in Action
        for _ in range(25)
    ]
    paths = [tmp_path / f"{n}.json" for n in range(len(rules))]
    for path, rule in zip(paths, rules, strict=True):
        path.write_text(
            json.dumps({"scrape_configs": [{"job_name": "a", "relabel_configs": [rule]}]})
        )
    printed = run(current_promtool, "check", "config", *paths).stdout

    def we_accept(rule):
        try:
            return bool(Rule.model_validate(rule))
        except ValueError:
            return False

    verdicts = [f"SUCCESS: {path} " in printed for path in paths]
    assert [r for r, valid in zip(rules, verdicts, strict=True) if we_accept(r) != valid] == []
    assert 50 < sum(verdicts) < len(rules) - 50
