"""Finds targets. Sources report labels, and leave all policy to relabeling."""
