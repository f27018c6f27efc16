"""structlog set-up: readable on a terminal, JSON anywhere else."""

import logging
import sys
from enum import StrEnum

import structlog
from aiohttp.http import HttpProcessingError


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def configure(level: Level) -> None:
    stamp: list[structlog.typing.Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    renderer = (
        # With repr, control characters in users' text cannot reach the terminal.
        structlog.dev.ConsoleRenderer(repr_native_str=True)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    threshold = logging.getLevelNamesMapping()[level.upper()]
    structlog.configure(
        processors=[*stamp, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )

    # Libraries log through the standard module. Their debug lines can hold secrets.
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=stamp)
    )
    handler.setLevel(max(threshold, logging.WARNING))
    logging.basicConfig(handlers=[handler], level=handler.level, force=True)
    logging.getLogger("aiohttp.server").addFilter(_shorten_bad_request)


def _shorten_bad_request(record: logging.LogRecord) -> bool:
    """aiohttp logs a client's mistake as an error, with a traceback and the bytes it was sent."""
    if record.exc_info and isinstance(record.exc_info[1], HttpProcessingError):
        record.msg = f"{record.getMessage()}: not valid HTTP/1; is it a gRPC client?"
        record.args, record.exc_info = (), None
        record.levelno, record.levelname = logging.WARNING, "WARNING"
    return True
