"""A failed API call, whether it was answered here or passed on to the leader."""

from grpc import StatusCode


class CallError(Exception):
    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code
