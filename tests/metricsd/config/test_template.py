import json
import re

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from lab.servers import run
from metricsd import limits
from metricsd.config.template import TemplateError, parse

LABELS = {"instance": "Node-1.example.org:9100", "zone": "eu", "k8s.node": "n1"}

RENDERED = {
    "plain text": "plain text",
    "{{.zone}}-{{ .zone }}": "eu-eu",
    "[{{ .absent }}]": "[]",
    '{{ trimSuffix ":9100" .instance }}': "Node-1.example.org",
    '{{ .instance | trimPrefix "Node-" | stripPort | upper }}': "1.EXAMPLE.ORG",
    "{{ lower (stripPort (stripDomain .instance)) }}": "node-1",
    '{{ replace "." "-" .instance }}': "Node-1-example-org:9100",
    '{{ .absent | default "none" }} {{ .zone | default "none" }}': "none eu",
    '{{ index . "k8s.node" }}': "n1",
    "{{ regexFind `\\d+` .instance }}|{{ regexFind `z` .instance }}": "1|",
    '{{ regexReplaceAll "^([^.]+).*" .instance "${1}x" }}': "Node-1x",
    '{{ .instance | reReplaceAll "(.*):\\\\d+" "$1" }}': "Node-1.example.org",
    '{{ printf "%s/%v 100%%" .zone "a" }}': "eu/a 100%",
    "a \n {{- .zone -}} \t b": "aeub",
    '{{ "}} | \\"\\u00e9\\x41\\n" }}': '}} | "éA\n',
}

REFUSED = {
    "{{ .zone": "never closed",
    "{{ }}": "expected a .label",
    "{{ . }}": "expected a .label",
    "{{ .a.b }}": "found '.a.b",
    "{{ $labels.zone }}": "found '$labels",
    "{{ .zone .zone }}": "expected '}}'",
    "{{ .zone | .zone }}": "expected a function",
    "{{ (lower .zone }}": "expected ')'",
    "{{ if .zone }}a{{ end }}": "'if' is not a function",
    "{{ trimsuffix `a` .zone }}": "did you mean 'trimSuffix'?",
    "{{ trimSuffix .zone }}": "takes (suffix, text), but got 1",
    "{{ regexFind .zone .zone }}": "must be a quoted string",
    "{{ regexFind `(?=a)` .zone }}": "invalid regex",
    '{{ regexFind "\\d" .zone }}': "unsupported escape \\d",
    '{{ printf "%d" .zone }}': "not '%d'",
    '{{ printf "%s%s" .zone }}': "takes 2 values, but got 1",
    "{{ index .zone 0 }}": "found '0",
    "{{" + "(" * 65 + ".a" + ")" * 65 + "}}": "limit is 64",
    "x" * 4097: "limit is 4096",
}


@pytest.mark.parametrize(("source", "expected"), RENDERED.items())
def test_renders(source, expected):
    assert parse(source).render(LABELS) == expected


@pytest.mark.parametrize(("source", "message"), REFUSED.items(), ids=lambda text: text[:40])
def test_refuses_and_says_where(source, message):
    with pytest.raises(TemplateError, match=re.escape(message) + r".*at character \d+"):
        parse(source)


def test_runaway_growth_gives_no_name():
    doubling = ' | replace "e" "ee"' * limits.TEMPLATE_OPERATIONS
    assert parse("{{ .zone" + doubling + " }}").render(LABELS) == ""


FRAGMENTS = ["{{", "}}", "{{- ", " -}}", " ", "|", "(", ")", '"', "`", "\\", ".", ".zone", '"%s"']
FRAGMENTS += ["index", "printf", "lower", "replace", "regexFind", '"a"', "é", "\n"]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join), st.booleans())
def test_any_text_is_refused_clearly_or_renders(source, inside_braces):
    try:
        template = parse("{{ " + source + " }}" if inside_braces else source)
    except TemplateError:
        return
    read = {name: LABELS.get(name, "") for name in template.labels}
    assert template.render(LABELS) == template.render(read)


@given(st.text(st.characters(codec="utf-8")))
@example("\\u0041 }} {{")
def test_a_quoted_string_is_itself(text):
    assert parse("{{ " + json.dumps(text, ensure_ascii=False) + " }}").render({}) == text


CALLS = ["lower", "upper", "stripPort", "stripDomain", 'trimSuffix "0"', 'replace "." "-"']
CALLS += ['default "d"', 'printf "<%s>"', 'reReplaceAll "[aeo]" "$0$0"', "regexFind `[a-z.]+`"]


@given(st.lists(st.sampled_from(CALLS), max_size=6), st.text("ab0.:[]E", max_size=12))
def test_pipes_nesting_and_separate_calls_agree(calls, value):
    piped, nested, stepwise = ".v", ".v", value
    for call in calls:
        piped, nested = f"{piped} | {call}", f"{call} ({nested})"
        stepwise = parse("{{ " + call + " .v }}").render({"v": stepwise})
    for source in (piped, nested):
        assert parse("{{ " + source + " }}").render({"v": value}) == stepwise


def test_agrees_with_prometheus_own_templates(promtool, tmp_path):
    addresses = ["a.b.c:1", "a.b", "a:", ":1", "10.0.0.1:9", "10.0.0.1", "[::1]:9", "::1", "[::1]"]
    addresses += ["a.b:c:d", "[a.b]:1", "1.2.3:4", "é.x:1", ""]
    calls = ["stripPort", "stripDomain", 'reReplaceAll "[a-z]*" "<$0>"', 'printf "%v%%"']
    calls += ['reReplaceAll `(?P<n>\\d)(\\.)?` "${n}$2x$$"']
    sources = [f'[{{{{- "{address}" | {call} }}}}]' for address in addresses for call in calls]
    theirs = {f"t{n}": source for n, source in enumerate(sources)}
    ours = {name: parse(source).render({}) for name, source in theirs.items()}
    rule = {"alert": "A", "expr": "vector(1)", "annotations": theirs}
    case = {"eval_time": "1m", "alertname": "A", "exp_alerts": [{"exp_annotations": ours}]}
    (tmp_path / "rules.yaml").write_text(
        yaml.safe_dump({"groups": [{"name": "g", "rules": [rule]}]})
    )
    (tmp_path / "test.yaml").write_text(
        yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": [{"alert_rule_test": [case]}]})
    )
    result = run(promtool, "test", "rules", tmp_path / "test.yaml")
    assert result.returncode == 0, result.stdout + result.stderr
