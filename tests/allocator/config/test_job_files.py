import pytest

from allocator.config import job_files
from allocator.config.loading import ConfigSource
from steelyard.daemon.documents import ConfigError

MAIN = """\
steelyard: {collectors: [{name: c0}]}
config:
  global: {scrape_interval: 5s}
  scrape_config_files: [jobs/*.yaml, jobs/a.yaml]
"""


@pytest.fixture
def source(tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "main.yaml").write_text(MAIN)
    return ConfigSource(tmp_path / "main.yaml")


def write(source, name, *jobs):
    path = source.folder / "jobs" / name
    path.write_text("scrape_configs:\n" + "".join(f"- {{{job}}}\n" for job in jobs))
    return path


def test_their_jobs_inherit_and_find_their_files_beside_them(source):
    files = "file_sd_configs: [{files: [t.json]}], bearer_token_file: token"
    first, second = write(source, "a.yaml", f"job_name: a, {files}"), write(source, "b.yaml")
    config, warnings = source.load()
    (job,) = config.config.jobs()
    assert (job.scrape_interval, warnings) == (5, [])
    assert job.file_sd_configs[0].files == [str(source.folder / "jobs/t.json")]
    assert job.authorization.credentials_file == "token", "which is on the collector"
    assert source.files() == [source.path, first, second]


@pytest.mark.parametrize(
    ("job", "error"),
    [
        ("job_name: a", "job_name: another job is already named 'a', at {folder}/jobs/a.yaml:2"),
        ("job_name: b, scheme: ftp", "scheme: should be 'http' or 'https'"),
        ("job_name: b, scrape_timeout: 6s", "scrape_timeout: longer than the scrape interval"),
    ],
)
def test_an_error_names_the_file_and_its_repair_is_watched_for(source, job, error):
    write(source, "a.yaml", "job_name: a")
    bad = write(source, "b.yaml", job)
    with pytest.raises(ConfigError) as refusal:
        source.load()
    assert f"{bad}:2: scrape_configs[0].{error.format(folder=source.folder)}" in str(refusal.value)
    assert bad in source.files()


def test_warnings_name_the_file_too(source):
    path = write(source, "b.yaml", "job_name: b, metric_path: /x")
    assert list(map(str, source.load()[1])) == [
        f"{source.path}:4: config.scrape_config_files[1]: no file matches",
        f"{path}:2: scrape_configs[0].metric_path: unknown key; did you mean 'metrics_path'?",
    ]


def test_too_many_are_refused(source, monkeypatch):
    monkeypatch.setattr(job_files, "MAX_FILES", 1)
    write(source, "a.yaml")
    write(source, "b.yaml")
    with pytest.raises(ConfigError, match="scrape_config_files: over the limit of 1 files"):
        source.load()
