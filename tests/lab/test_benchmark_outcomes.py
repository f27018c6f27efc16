import pytest

from benchmarks import __main__ as bench
from benchmarks import placing, skipping


@pytest.mark.parametrize("name", ["handoff", "duplicates", "pages", "rank", "refresh", "streams"])
def test_a_benchmark_that_lacks_a_program_fails_the_run_as_skipped(name, monkeypatch, capsys):
    monkeypatch.setattr(skipping, "find_program", lambda _: None)
    monkeypatch.setattr(placing, "main", lambda: True)
    assert bench.main(["placing"]) == 0
    assert bench.main([name, "placing"]) == 1
    summary = f"{name}: skipped; run scripts/get-prometheus\nplacing: met\n"
    assert capsys.readouterr().out.endswith(summary)
