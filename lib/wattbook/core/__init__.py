"""The nouns and their checks: workload, cluster, series and schedule."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["clock", "series", "workload"])
