"""What came of a request, and why it was not taken."""

from enum import StrEnum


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
