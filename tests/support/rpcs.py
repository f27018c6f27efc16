"""Finds a daemon's RPCs by asking it, so that tests cover new ones with no edit."""

from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)


def reflected_methods(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    services = map(DescriptorPool(database).FindServiceByName, database.get_services())
    return [method for service in services for method in service.methods]


def path_of(method):
    return f"/{method.containing_service.full_name}/{method.name}"


def first_reply(channel, path, request=b"", metadata=()):
    """Calls any kind of RPC as a two-way stream, which all are on the wire. May raise RpcError."""
    call = channel.stream_stream(path)(iter([request]), metadata=metadata, timeout=20)
    try:
        return next(call, b"")
    finally:
        call.cancel()
