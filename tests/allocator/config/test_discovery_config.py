import pytest

from allocator.config.jobs import Job
from steelyard.daemon import documents, schema
from steelyard.kubernetes.selectors import LabelSelector


def problems(model, text, tmp_path):
    (tmp_path / "f.yaml").write_text(text)
    [document] = documents.read(tmp_path / "f.yaml")
    try:
        schema.validate(model, document)
    except documents.ConfigError as error:
        return "\n".join(map(str, error.problems))
    return ""


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        ("dns", "names: [a], type: A", "[0].port: required"),
        ("dns", "names: [a], type: TXT", "[0].type: should be 'SRV'"),
        ("kubernetes", "role: pods", "[0].role: should be 'pod'"),
        ("kubernetes", "role: node, selectors: [{role: pod}]", "takes selectors for node only"),
        ("kubernetes", "role: pod, selectors: [{role: pod}, {role: pod}]", "already has"),
        ("kubernetes", "role: pod, bearer_token: x", "bearer_token: applies only together"),
        ("kubernetes", "role: pod, basic_auth: {username: x}", "basic_auth: applies only"),
        ("kubernetes", "role: pod, api_server: 'ftp://a'", "api_server: must start with http"),
        ("kubernetes", "role: pod, api_server: 'http://a', kubeconfig_file: k", "cannot be set"),
        (
            "kubernetes",
            "role: pod, kubeconfig_file: k, namespaces: {own_namespace: true}",
            "own_namespace: cannot be set",
        ),
    ],
)
def test_a_mistake_is_named(kind, settings, expected, tmp_path):
    assert expected in problems(Job, f"job_name: a\n{kind}_sd_configs: [{{{settings}}}]", tmp_path)


def test_defaults_that_prometheus_writes_out_are_accepted(tmp_path):
    text = """
    job_name: a
    kubernetes_sd_configs:
      - {role: pod, kubeconfig_file: "", api_server: null, follow_redirects: true,
         tls_config: {insecure_skip_verify: false}, namespaces: {own_namespace: false, names: []}}
    """
    assert problems(Job, text, tmp_path) == ""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("matchLabels: {a: 'b,c'}", "'b,c' is not a valid label value"),
        ("matchExpressions: [{key: a, operator: In}]", "In needs at least one value"),
        ("matchExpressions: [{key: '!a', operator: Exists}]", "'!a' is not a valid label key"),
    ],
)
def test_a_selector_cannot_say_more_than_it_seems_to(text, expected, tmp_path):
    assert expected in problems(LabelSelector, text, tmp_path)
