"""The key under which callers remember a model that was fitted to one set of units."""

from liftwise.stats.learners.sample import fingerprint

__all__ = ["fingerprint"]
