import pytest

from steelyard.daemon.label_secrets import masked_labels


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("probe-http://u:pw@a/", "probe-http://u:xxxxx@a/"),
        ("mongodb+srv://u:pw@a", "mongodb+srv://u:xxxxx@a"),
        ("redis://:pw@a,redis://:pw@b", "redis://:xxxxx@a,redis://:xxxxx@b"),
        ("u:pw@a:3306", "u:xxxxx@a:3306"),
        ("nginx:1.27@sha256:0a", "nginx:1.27@sha256:0a"),
        ("sip:alice@pbx", "sip:alice@pbx"),
        ("sip:alice:pw@pbx", "sip:xxxxx@pbx"),
        ("mailto:ops@example.com", "mailto:ops@example.com"),
        ("/probe?to=http://a/?key=k&b=1", "/probe?to=http://a/?key=<secret>&b=1"),
        ("team@example.com", "team@example.com"),
    ],
)
def test_a_password_is_masked_wherever_its_url_stands(value, shown):
    assert masked_labels({"instance": value}) == {"instance": shown}


def test_a_short_secret_is_masked_only_where_it_is_the_whole_instance():
    labels = {"__param_community": "ro", "instance": "ro", "team": "ro"}
    assert list(masked_labels(labels).values()) == ["<secret>", "<secret>", "ro"]
    assert masked_labels(labels | {"instance": "router"})["instance"] == "router"


SECRET_NAMES = """apikey accesstoken api_key apiKey APIKEY X-Amz-Signature sig hmacsig
    password passwd passphrase dbpass Authorization oauth2 authcode keyid keymaterial
    client_secret creds jsessionid community author_token keywordToken"""
PLAIN_NAMES = "author authorId keyword Keywords design keyspace signal credit bypass_cache monkey"


@pytest.mark.parametrize("name", [*SECRET_NAMES.split(), *PLAIN_NAMES.split()])
def test_a_parameter_is_judged_by_the_words_of_its_name(name):
    def labels(value):
        return {f"__param_{name}": value, "instance": f"http://a/?{name}={value}&b=1"}

    assert masked_labels(labels("v")) == labels("v" if name in PLAIN_NAMES.split() else "<secret>")
