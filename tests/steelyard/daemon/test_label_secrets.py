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
        ("team@example.com", "team@example.com"),
    ],
)
def test_a_password_is_masked_wherever_its_url_stands(value, shown):
    assert masked_labels({"instance": value}) == {"instance": shown}


def test_a_short_secret_is_masked_only_where_it_is_the_whole_instance():
    labels = {"__param_community": "ro", "instance": "ro", "team": "ro"}
    assert list(masked_labels(labels).values()) == ["<secret>", "<secret>", "ro"]
    assert masked_labels(labels | {"instance": "router"})["instance"] == "router"
