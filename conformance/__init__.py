"""`make conformance`: Steelyard beside the real Target Allocator. CI does not run it."""
