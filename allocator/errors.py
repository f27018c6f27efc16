"""A failed API call."""

from grpc import StatusCode


class CallError(Exception):
    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code
