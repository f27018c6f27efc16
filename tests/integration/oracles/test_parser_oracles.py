"""Our parsers beside Go's, on seeded random input. Each test calls promtool once."""

import json
import random
import re

import pytest
import yaml

from lab.servers import run
from metricsd.config import promql, template
from steelyard import durations

CASES = 400


def glued(chance, pieces, most):
    return "".join(chance.choices(pieces, k=chance.randint(1, most)))


def accepts(parse, text):
    try:
        parse(text)
    except ValueError:
        return False
    return True


@pytest.fixture
def refused_by_promtool(current_promtool, tmp_path):
    def refused(texts, as_rule):
        """A file each, because promtool may stop at a file's first error."""
        for n, text in enumerate(texts):
            group = {"name": "g", "rules": [{"alert": "A", "expr": "up", **as_rule(text)}]}
            (tmp_path / str(n)).write_text(json.dumps({"groups": [group]}, ensure_ascii=False))
        names = map(str, range(len(texts)))
        printed = run(current_promtool, "check", "rules", *names, cwd=tmp_path).stdout
        passed = {texts[int(n)] for n in re.findall(r"Checking (\d+)\n\s*SUCCESS", printed)}
        assert len(texts) / 10 < len(passed) < len(texts) * 9 / 10, "too one-sided to tell much"
        return set(texts) - passed

    return refused


@pytest.fixture
def assert_go_renders(current_promtool, tmp_path):
    def check(expected):
        """`expected` maps each of Prometheus's templates to its result."""
        sources, results = (
            {f"t{n}": f"<{text}>" for n, text in enumerate(texts)}
            for texts in (expected, expected.values())
        )
        rule = {"alert": "A", "expr": "vector(1)", "annotations": sources}
        case = {"eval_time": "0m", "alertname": "A", "exp_alerts": [{"exp_annotations": results}]}
        rules, test = tmp_path / "rules.yaml", tmp_path / "test.yaml"
        rules.write_text(yaml.safe_dump({"groups": [{"name": "g", "rules": [rule]}]}))
        test.write_text(
            yaml.safe_dump({"rule_files": [rules.name], "tests": [{"alert_rule_test": [case]}]})
        )
        result = run(current_promtool, "test", "rules", test)
        printed = re.findall(r'\bt(\d+)=("(?:[^"\\]|\\.)*")', result.stdout + result.stderr)
        differences = [
            (sources[f"t{n}"], text) for n, text in printed if printed.count((n, text)) < 2
        ]
        assert result.returncode == 0, differences or result.stderr

    return check


def test_durations_are_refused_and_read_as_prometheus_does(refused_by_promtool, assert_go_renders):
    chance = random.Random(0)
    pieces = ["1y", "2w", "30d", "0h", "90m", "007s", "250ms"] * 3 + [*"0.-+ smS٣", "1us", "292y"]
    texts = {glued(chance, pieces, 3) for _ in range(CASES)}
    texts = sorted(texts | {"9223372036854ms", "9223372036855ms", "293y", "0" * 25 + "1s"})
    refused = refused_by_promtool(texts, lambda text: {"for": text})
    assert {text for text in texts if not accepts(durations.parse_prometheus, text)} == refused

    seconds = {text: durations.parse_prometheus(text) for text in texts if text not in refused}
    assert_go_renders(
        {f'{{{{ parseDuration "{t}" | printf "%.3f" }}}}': f"{s:.3f}" for t, s in seconds.items()}
    )


def test_replacements_expand_as_in_go(assert_go_renders):
    chance = random.Random(0)
    atoms = [
        "a",
        "é",
        ".",
        "(a)",
        "(b?)",
        "(?P<n>.)",
        "(?P<1x>b)",
        "*",
        "|",
        "^",
        "$",
        r"\b",
        r"\B",
    ]
    references = [*"$$${}012nxé_²٣-", "$1", "${1}", "${n}", "1x"]
    sources = [
        f"{{{{ reReplaceAll `{glued(chance, atoms, 4)}` `{glued(chance, references, 5)}` "
        f"`{glued(chance, 'abé ', 4)}` }}}}"
        for _ in range(2 * CASES)
    ]
    valid = [source for source in sources if accepts(template.parse, source)]
    assert len(valid) > CASES
    assert_go_renders({source: template.parse(source).render({}) for source in valid})


def test_any_template_that_we_accept_renders_as_in_go(assert_go_renders):
    chance = random.Random(0)
    letters = [*"aZ.:[]1% ßİΣǅ", "::", "10.0.0.1", "fe80::1%e", r"\n", r"\x41", r"\u00e9", "}}"]
    calls = ["lower", "upper", "stripPort", "stripDomain", 'printf "%s%%"']

    def pipeline(depth):
        quote, space = chance.choice('"`'), chance.choice(["", " ", " ", "\n"])
        if not depth:
            return quote + glued(chance, letters, 5) + quote
        call, inner = chance.choice(calls), pipeline(depth - 1)
        return chance.choice([f"{inner}{space}|{space}{call}", f"{call}{space}({inner}{space})"])

    sources = [
        chance.choice(["{{", "a {{ ", "a \t{{- ", "{ {{-"])
        + pipeline(chance.randrange(4))
        + chance.choice(["}}", " }} b", " -}}\n b", "-}}", "}}}"])
        for _ in range(4 * CASES)
    ]
    valid = [source for source in sources if accepts(template.parse, source)]
    assert len(valid) > CASES
    assert_go_renders(
        {
            source.replace("lower", "toLower").replace("upper", "toUpper"): (
                template.parse(source).render({})
            )
            for source in valid
        }
    )


REGEXES = [
    "a|b",
    r"\Qa.b\E",
    "a{",
    "a{,2}",
    r"[\d-x]",
    r"\pL+",
    "[[]",
    r"\_",
    r"\101",
    "(",
    "(?=a)",
]
LEAVES = ["x", "x:y", '{"a.b", "c.d"="e"}', "x offset -1h", "x @ end()", "1", "0x1F", "1_0", "1h"]
LEAVES += ["x[5m]", "x[300]", '"s"', 'x{a="#\\"",}', "x # > 1\n", "Inf", '{a=~".*"}', "vector(1)"]
LEAVES += [f"x{{a=~`{regex}`}}" for regex in REGEXES]
SHAPES = ["(%s)", "-%s", "sum by (a) (%s)", "SUM(%s) WITHOUT (a,)", "rate(%s)", "absent(%s)"]
SHAPES += ["(%s)[5m:]", "%s > %s", "%s == bool %s", "%s or %s", "%s unless on (a) %s", "%s ^ %s"]
SHAPES += ["%s / ignoring (a) group_left (b) %s", "%s atan2 %s", "topk(%s, %s)", "round(%s, %s)"]


def random_query(chance, depth):
    if not depth:
        return chance.choice(LEAVES)
    shape = chance.choice(SHAPES)
    return shape % tuple(
        random_query(chance, chance.randrange(depth)) for _ in shape.split("%s")[1:]
    )


def test_queries_are_refused_as_prometheus_does(refused_by_promtool):
    chance = random.Random(0)
    queries = sorted({*LEAVES, *(random_query(chance, 2) for _ in range(CASES))})
    refused = refused_by_promtool(queries, lambda query: {"expr": query})
    ours = {query for query in queries if not accepts(promql.default_exclude, query)}
    assert ours == refused
