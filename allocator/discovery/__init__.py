"""Service discovery: one module for each kind of `*_sd_configs`, behind `source.Source`.

Sources report discovered label sets. Relabeling and placing them belong elsewhere.
"""
