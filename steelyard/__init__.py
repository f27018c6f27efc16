"""Steelyard places work by its real weight."""

__version__ = "0.1.0"
