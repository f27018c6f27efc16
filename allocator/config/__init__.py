"""The allocator's config file: the Target Allocator's, plus a `steelyard:` section."""
