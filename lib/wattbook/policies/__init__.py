"""Decisions, in a file for each paper or family of policies."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["scaling"])
