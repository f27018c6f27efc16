"""Generated from protos/steelyard/v1 by `make protos`."""
