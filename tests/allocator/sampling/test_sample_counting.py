import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from allocator.sampling.counting import NotExposition, SampleCounter
from lab.exporters import Exporter
from lab.processes import wait_until

TEXT = "text/plain; version=0.0.4"
OPEN_METRICS = "application/openmetrics-text; version=1.0.0"
BODIES = [
    (TEXT, "", 0),
    (TEXT, "# HELP a b 1\n# TYPE a gauge\n# c 1\n\n", 0),
    (TEXT, "a 1\nb 2", 2),
    (TEXT, "a 1\na 1\n", 2),
    (TEXT, "a NaN\nb +Inf\nc -inf\nd -1.5e-3\ne .5\nf:g 1.\n", 6),
    (TEXT, 'a{} 1\nb{c="d",} 1\nc { d = "e" }\t1\nd{e="f"}1\n', 4),
    (TEXT, 'a{b="} 1 # \\" \\n é"} 1\n', 1),
    (TEXT, "a 1 1000 \n\n\nb 2\n", 2),
    (TEXT, '{"a.b","c.d"="e"} 1\n', 1),
    (TEXT, '# TYPE h histogram\nh_bucket{le="+Inf"} 1\nh_sum 1\nh_count 1\n', 3),
    (TEXT, "".join(f'a{{n="{n}"}} {n}\n' for n in range(20_000)), 20_000),
    (OPEN_METRICS, "# TYPE a counter\na_total 1\na_created 1.5\n# EOF\n", 2),
    (OPEN_METRICS, '# TYPE a counter\na_total 1 # {id="x"} 1 1.5\nb 1 1.5\n# EOF', 2),
]


def count(data, step=1 << 20, **keys):
    counter = SampleCounter(**keys)
    for start in range(0, len(data), step):
        list(counter.feed(data[start : start + step]))
    return counter.finish()


@pytest.mark.parametrize("case", range(len(BODIES)))
@pytest.mark.parametrize("step", [7, 1 << 20])
def test_counts(case, step):
    _, text, samples = BODIES[case]
    assert count(text.encode(), step) == samples
    assert count(gzip.compress(text.encode()), step, gzipped=True) == samples


def test_prometheus_counts_the_same(start, start_prometheus, is_version_3):
    bodies = [each for each in BODIES if is_version_3 or not each[1].startswith("{")]
    expected = {start(Exporter(text, kind)).address: samples for kind, text, samples in bodies}
    job = {"job_name": "a", "scrape_interval": "1s", "static_configs": [{"targets": [*expected]}]}
    prometheus = start_prometheus({"scrape_configs": [job]})

    def scraped():
        found = prometheus.values("scrape_samples_scraped and up == 1", by="instance")
        return len(found) == len(expected) and found

    assert wait_until(scraped, "a scrape of each") == expected


@given(st.lists(st.integers(0, 30_000), min_size=1, max_size=3), st.integers(1, 500))
def test_gzip_may_have_several_members_and_be_cut_anywhere(sizes, step):
    data = b"".join(gzip.compress(b"a_long_name 1\n" * size) for size in sizes)
    assert count(data, step, gzipped=True) == sum(sizes)


@pytest.mark.parametrize(
    "data",
    [
        *(b"<!DOCTYPE html>\n<p>hello</p>", b'{"a": 1}', b"OK", b"Not found", b"404 page"),
        *(b"a 1\nb\n", b"a1\n", b"a 1\r\n", b"a{b 1\n", b"a 1 b\n", b"\x1f\x8b\x08\0"),
        pytest.param(b"a" * (3 << 20), id="endless line"),
        pytest.param(b"a{" + b"} 1 1 " * 100_000 + b"x\n", id="many braces"),
    ],
)
def test_anything_else_is_an_error(data):
    with pytest.raises(NotExposition):
        count(data)


@pytest.mark.parametrize(
    "data", [b"a 1\n", gzip.compress(b"a 1\n")[:-4]], ids=["not gzip", "cut off"]
)
def test_broken_gzip_is_an_error(data):
    with pytest.raises(NotExposition, match="gzip"):
        count(data, gzipped=True)


def test_gzip_is_inflated_a_little_at_a_time():
    counter = SampleCounter(gzipped=True)
    next(counter.feed(gzip.compress(b"a 1\n" * 5_000_000)))
    assert counter.text_bytes == 1 << 16


@pytest.mark.parametrize(("length", "projected"), [(None, 10), (400, 100), (10**15, 1000)])
def test_a_partial_count_is_scaled_by_the_length(length, projected):
    counter = SampleCounter(content_length=length)
    list(counter.feed(b"a 1\n" * 10))
    assert counter.projected == projected
