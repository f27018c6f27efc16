"""Turns discovered labels into targets: relabeling, ids and duplicates. It does no I/O."""
