"""Why a report is not taken, and the limits that it must keep to."""

from enum import StrEnum

MAX_SENT_BYTES = 8 << 20
MAX_DECOMPRESSED_BYTES = 16 << 20
# Parsing can take 40 times a message's size, so this is what bounds the decoder's memory.
MAX_RECORD_BYTES = 2 << 20
MAX_POINTS = 100_000
MAX_LABELS_EACH, MAX_LABELS = 1000, 1_000_000


class Outcome(StrEnum):
    ACCEPTED = "accepted"
    DISABLED = "disabled"
    UNAUTHENTICATED = "unauthenticated"
    UNLISTED = "unlisted_collector"
    UNSUPPORTED = "unsupported"
    INVALID = "invalid"
    TOO_LARGE = "too_large"
    BUSY = "busy"
    UNAVAILABLE = "unavailable"


class Refusal(Exception):
    def __init__(self, outcome: Outcome, message: str) -> None:
        super().__init__(message)
        self.outcome = outcome


def too_large(what: str) -> Refusal:
    advice = "send only the four scrape series, in smaller batches"
    return Refusal(Outcome.TOO_LARGE, f"{what}; {advice}")


def quoted(text: str) -> str:
    """A sender's text, short enough for a reply or a log line."""
    return repr(text[:100])
