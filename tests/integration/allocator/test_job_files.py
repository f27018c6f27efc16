"""Jobs as people bring them from a Prometheus, or from a collector's own file."""

from lab import stack
from lab.processes import wait_until
from lab.servers import run
from tests.support.allocators import served


def job(name, **keys):
    return {"job_name": name, "static_configs": [{"targets": [f"{name}:80"]}], **keys}


def test_scrape_config_files_are_followed_as_they_come_and_go(start_allocator, tmp_path):
    (folder := tmp_path / "jobs").mkdir()
    first = stack.write_yaml(folder / "a.yaml", {"scrape_configs": [job("a")]})
    config = stack.allocator_config({}, ["c0"], "30s")
    config["config"]["scrape_config_files"] = ["jobs/*.yaml"]
    allocator = start_allocator(config)
    assert served(allocator, "a") == {"c0": {"a:80"}}

    stack.write_yaml(folder / "b.yaml", {"scrape_configs": [job("b")]})
    wait_until(lambda: served(allocator, "b") == {"c0": {"b:80"}}, "the new file's job")
    first.unlink()
    wait_until(lambda: list(allocator.get("/scrape_configs").json()) == ["b"], "the first to go")


def test_once_names_a_job_that_drops_everything_and_reads_the_shard_as_0(tmp_path):
    shard = {"action": "hashmod", "source_labels": ["__address__"], "target_label": "__tmp_hash"}
    keep = {"action": "keep", "source_labels": ["__tmp_hash"], "regex": "$(SHARD)"}
    config = stack.allocator_config({}, ["c0"], "30s")
    config["config"]["scrape_configs"] = [
        job("sharded", relabel_configs=[shard | {"modulus": 1}, keep]),
        job("local", relabel_configs=[keep | {"regex": "$(NODE_NAME)"}]),
    ]
    path = stack.write_yaml(tmp_path / "allocator.yaml", config)
    done = run("steelyard-allocator", f"--config-file={path}", "--once")
    assert done.returncode == 0
    assert done.stdout.count("drops every") == done.stdout.count("job local drops every") == 1
    assert done.stderr.count("warning") == done.stderr.count("job 'local' holds a placeholder") == 1
