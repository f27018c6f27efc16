"""Steelyard's client library and command line, and the code that both services share.

`client`, `decisions` and `nova` are public. They load inside Nova, so they and all that they import
(this file too) need only grpcio, protobuf and Python 3.9. Nothing here imports a service.
"""

__version__ = "0.2.0"
