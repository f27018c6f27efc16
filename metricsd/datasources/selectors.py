"""Tells an empty result that means "all is well" from one that means "no such metric"."""

import msgspec
import structlog

from metricsd.config import promql
from metricsd.config.linked import Datasource
from metricsd.datasources.prometheus import QueryPool
from metricsd.datasources.replies import Result, shortened
from metricsd.datasources.transport import QueryError

_RESULTS_PER_CHECK = 10
_INDEX_LABEL = "steelyard_selector"

log = structlog.get_logger()


class SelectorCheck:
    """Asks the server which of a query's selectors match no series. It changes no decision."""

    def __init__(self, datasource: Datasource) -> None:
        spec = datasource.spec
        self.unmatched: list[str] = []
        self._datasource = datasource
        self._selectors = promql.selectors(spec.query) if spec.check_query else []
        self._results_to_skip = 0
        self._is_running = False

    def is_due(self, result: Result) -> bool:
        """Call it once for each result. While all is well, checks add a tenth to the queries."""
        self._results_to_skip -= 1
        if self._is_running:
            return False
        if self.unmatched:
            return True
        # Any series vouches for a lone selector. With several, as in `a or b`, it does not.
        in_doubt = len(self._selectors) > (1 if result.series else 0)
        return in_doubt and self._results_to_skip <= 0

    async def run(self, pool: QueryPool) -> None:
        name = self._datasource.name
        self._is_running, self._results_to_skip = True, _RESULTS_PER_CHECK
        try:
            result = await pool.query(self._datasource, self._query())
        except QueryError as error:
            log.debug("cannot check the selectors", datasource=name, error=str(error))
            return
        finally:
            self._is_running = False
        absent = [_index_of(series.metric) for series in result.series[: len(self._selectors)]]
        unmatched = [shortened(each) for n, each in enumerate(self._selectors) if str(n) in absent]
        if unmatched and unmatched != self.unmatched:
            log.warning("no series matches", datasource=name, selectors=unmatched)
        elif self.unmatched and not unmatched:
            log.info("every selector matches again", datasource=name)
        self.unmatched = unmatched

    def _query(self) -> str:
        """Gives one series for each selector that matches none, labelled with its index."""
        tests = (
            f"absent_over_time({each})" if each.endswith("]") else f"absent({each})"
            for each in self._selectors
        )
        return " or ".join(
            f'label_replace({test}, "{_INDEX_LABEL}", "{n}", "", "")'
            for n, test in enumerate(tests)
        )


def _index_of(labels: msgspec.Raw) -> str | None:
    try:
        return msgspec.json.decode(labels, type=dict[str, str]).get(_INDEX_LABEL)
    except msgspec.ValidationError:
        return None
