"""Prints one part of the public surface as JSON: `protos`, `modules` or `nova`.

It is a program so that it can run on a release's code, and in Nova's environment.
"""

import importlib
import inspect
import json
import pkgutil
import sys


def _v1_modules(suffix):
    names = pkgutil.iter_modules(importlib.import_module("steelyard.v1").__path__, "steelyard.v1.")
    return [importlib.import_module(each.name) for each in names if each.name.endswith(suffix)]


def protos():
    from google.protobuf.descriptor_pb2 import FileDescriptorProto

    for module in _v1_modules("_pb2"):
        file = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        for each in (*file.message_type, *file.enum_type, *file.service):
            yield f"{file.package}.{each.name}", f"in {module.__name__.rpartition('.')[2]}"
        yield from _types(file.package, file.message_type, file.enum_type)
        for service in file.service:
            for rpc in service.method:
                request = "stream " * rpc.client_streaming + rpc.input_type
                reply = "stream " * rpc.server_streaming + rpc.output_type
                yield f"{file.package}.{service.name}/{rpc.name}", f"{request} -> {reply}"


def _types(scope, messages, enums):
    for enum in enums:
        for value in enum.value:
            yield f"{scope}.{enum.name}", f"{value.name} = {value.number}"
    for message in messages:
        name = f"{scope}.{message.name}"
        for field in message.field:
            kind = field.type_name or field.Type.Name(field.type).removeprefix("TYPE_").lower()
            if field.label == field.LABEL_REPEATED:
                kind = f"repeated {kind}"
            elif field.proto3_optional:
                kind = f"optional {kind}"
            elif field.HasField("oneof_index"):
                kind = f"oneof {message.oneof_decl[field.oneof_index].name} {kind}"
            yield name, f"{kind} {field.name} = {field.number}"
        yield from _types(name, message.nested_type, message.enum_type)


def modules():
    for name in "steelyard.client", "steelyard.decisions":
        yield from _module(importlib.import_module(name))
    for module in _v1_modules("_pb2_grpc"):
        for name, value in vars(module).items():
            if getattr(value, "__module__", None) == module.__name__:
                yield module.__name__, f"has {name}"


def nova():
    from oslo_config import cfg

    yield from _module(importlib.import_module("steelyard.nova"))
    for name, entry in cfg.CONF._groups["steelyard"]._opts.items():
        option, subject = entry["opt"], f"[steelyard] {name}"
        yield "[steelyard]", f"{'requires' if option.required else 'has'} {name}"
        yield subject, type(option).__name__
        yield subject, f"default {option.default!r}"
        for choice in getattr(option.type, "choices", None) or ():
            yield subject, f"may be {choice}"


def _module(module):
    for name in module.__all__:
        value, subject = getattr(module, name), f"{module.__name__}.{name}"
        yield module.__name__, f"has {name}"
        if inspect.isfunction(value):
            yield from function_facts(subject, value)
        elif type(value) is type:
            yield from _class(subject, value)


def _class(subject, cls):
    yield from function_facts(subject, cls)
    if issubclass(cls, tuple):
        yield subject, f"unpacks to {len(cls._fields)}"
    for base in cls.__mro__:
        if not base.__module__.startswith("steelyard"):
            continue
        for name in {*vars(base), *vars(base).get("__annotations__", ())}:
            if name.startswith("_"):
                continue
            member = getattr(cls, name, None)
            yield subject, f"has {name}" + "()" * inspect.isroutine(member)
            if inspect.isroutine(member):
                yield from function_facts(f"{subject}.{name}", member)


def function_facts(subject, function):
    if inspect.iscoroutinefunction(function):
        yield subject, "is awaited"
    elif inspect.isasyncgenfunction(function):
        yield subject, "is an async generator"
    else:
        yield subject, "is called"
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, each in enumerate(parameters):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield subject, f"takes {each.kind.description}"
            continue
        if each.kind is not each.KEYWORD_ONLY:
            yield subject, f"takes {each.name} at {position}"
        if each.kind is not each.POSITIONAL_ONLY:
            yield subject, f"takes {each.name}="
        if each.default is each.empty:
            yield subject, f"requires {each.name}"
        else:
            yield subject, f"{each.name} defaults to {each.default!r}"


if __name__ == "__main__":
    part = {"protos": protos, "modules": modules, "nova": nova}[sys.argv[1]]
    print(json.dumps(list(part())))
