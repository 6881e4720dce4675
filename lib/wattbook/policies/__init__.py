"""Decisions, in a file for each paper or family of policies. `catalogue` gives them their names.

They are written against the interface that users get, and `wb.source` hands them out to paste. A function's parameters
after `state` are its settings. Compiled, ours get every setting as a float, so a count is passed through `int` where
that matters. Throughout, `s` is a server's number, `g` a group's, and `m` a cooling module's or a machine's.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["scaling"])
