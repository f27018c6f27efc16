"""Times, as the API gives them."""

from google.protobuf.timestamp_pb2 import Timestamp

from steelyard.daemon import clock


def timestamp(moment: float) -> Timestamp:
    """The wall time of a reading of `clock.now()`."""
    seconds = moment + clock.step()
    return Timestamp(seconds=int(seconds), nanos=int(seconds % 1 * 1e9))
