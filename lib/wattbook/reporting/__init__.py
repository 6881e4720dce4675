"""Claims, plots, the running of notebooks, and the checks of the labs."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["plots"])
