"""Where workloads and series come from: job logs, downloads and generators."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["datasets"])
