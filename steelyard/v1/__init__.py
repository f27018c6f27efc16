"""The gRPC stubs, generated from protos/steelyard/v1 by `make protos`. Do not edit them."""
