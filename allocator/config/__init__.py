"""The models and the loader of the allocator's config file.

Its format is the Target Allocator's, plus a `steelyard:` section. Every check that needs only the
file belongs here.
"""
