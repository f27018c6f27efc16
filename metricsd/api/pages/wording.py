"""Formats metricsd's state as text. The page templates call these functions."""

from metricsd.config.resources import SubjectMapping
from metricsd.evaluation.mapping import Series, decode_labels
from steelyard.attributes import Selector
from steelyard.decisions import Filter, Weigher
from steelyard.phrases import shortened
from steelyard.v1 import metricsd_pb2 as pb

_EXCLUDES = {
    "negative": "any value below 0",
    "present": "whatever the query returns",
    "nonzero": "any value but 0",
    "zero": "the value 0",
}


def value(number: float) -> str:
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e15 else f"{number:.5g}"


def score(number: float, sign: str = "") -> str:
    """With `sign="+"`, positive numbers get a sign too."""
    if abs(number) >= 1e15:
        return f"{number:{sign}.5g}"
    return f"{number:{sign}z,.{0 if abs(number) >= 1000 else 3}f}"


def kind(step: Filter | Weigher) -> str:
    if isinstance(step, Filter):
        return "soft filter" if step.soft else "filter"
    return f"weigher \N{MULTIPLICATION SIGN} {step.weight:g}"


def rule(step: Filter | Weigher) -> str:
    if isinstance(step, Filter):
        if step.stale:
            return f"{'excludes' if step.excludes_unknown else 'keeps'} everything while stale"
        unknown = ", and whatever has no value" if step.excludes_unknown else ""
        return f"excludes {_EXCLUDES[step.exclude]}{unknown}"
    if step.stale:
        return f"counts everything as {value(step.fallback)} while stale"
    scaling = "uses raw values"
    if step.scale:
        scaling = f"scales from {value(step.scale.low)} to {value(step.scale.high)}"
    return f"{scaling}; a missing value counts as {value(step.fallback)}"


def selector(given: Selector) -> str:
    parts = [f"when {name} matches {shortened(each.pattern)}" for name, each in given.when]
    parts += [f"only the series of the request's {name}" for name in given.match]
    if size := given.subtract:
        parts.append(f"less {size.factor:g} \N{MULTIPLICATION SIGN} {size.attribute}")
    return "; ".join(parts)


def mapping(given: SubjectMapping | None) -> str:
    if given is None:
        return ""
    stages = [f"{'labels' if given.labels else 'label'} {', '.join(given.key_labels)}"]
    stages += ["transform"] if given.transform else []
    stages += [given.knowledge_ref] if given.knowledge_ref else []
    return " → ".join(stages)


def state(source: pb.DatasourceStatus) -> tuple[str, str]:
    """A badge's text and tone."""
    if source.state == pb.DATASOURCE_STATE_FRESH:
        return ("failing", "warning") if source.error else ("fresh", "fine")
    return ("stale", "error") if source.state == pb.DATASOURCE_STATE_STALE else ("pending", "")


def noun(pipeline: pb.PipelineStatus) -> str:
    return "host" if len(pipeline.key_labels) == 1 else "subject"


def series(found: Series) -> str:
    labels = decode_labels(found.metric)
    pairs = (f'{name}="{shortened(text)}"' for name, text in labels.items() if name != "__name__")
    return f"{labels.get('__name__', '')}{{{', '.join(pairs)}}}"


def instant(record: pb.DecisionRecord, offset: int = 0) -> str:
    """A record's time, moved by `offset` microseconds, in a form that a search reads exactly."""
    return "{}.{:06}".format(*divmod(record.time.ToMicroseconds() + offset, 10**6))
