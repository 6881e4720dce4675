"""Showing how far long work has got, in a terminal or under a notebook's cell.

Work only counts. A thread of its own draws the count, so the bar moves while compiled code runs. There is one bar, for
the outermost work, and it appears after `DELAY_S` and goes when the work ends.
"""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TextIO, TypeVar

if TYPE_CHECKING:
    from IPython.display import DisplayHandle

T = TypeVar("T")

DELAY_S = 2.0
REFRESH_S = 0.25
WITH_TOTAL = "{l_bar}{bar}| {n_fmt}/{total_fmt} {unit} [{elapsed}<{remaining}{postfix}]"
WITH_COUNT = "{desc}: {n_fmt} {unit} [{elapsed}{postfix}]"
TIME_ALONE = "{desc} [{elapsed}{postfix}]"


@dataclass(eq=False)
class Work:
    """Something that takes long. Add to `done` as it goes, or give a function `count` that reads how much is done."""

    name: str
    total: float | None = None
    unit: str = ""
    count: Callable[[], float] | None = None
    done: float = 0

    def so_far(self) -> float:
        """How much is done, in the work's unit."""
        return self.done if self.count is None else float(self.count())


_under_way: list[Work] = []  # the outermost first
_lock = threading.Lock()


@contextmanager
def shown(work: Work) -> Iterator[Work]:
    """Show this work while the block runs. If other work has the bar already, this is a note beside it."""
    screen = _screen()
    if screen is None or work.total in (0, 1):  # a single piece leaves the bar to its parts
        yield work
        return
    ended = threading.Event()
    drawer = threading.Thread(target=_draw, args=[work, screen, ended], daemon=True)
    with _lock:
        _under_way.append(work)
        has_the_bar = len(_under_way) == 1
    try:
        if has_the_bar:
            drawer.start()
        yield work
    finally:
        ended.set()
        with _lock:
            _under_way.remove(work)
        if drawer.is_alive():
            drawer.join()


def each(items: Iterable[T], work: Work) -> Iterator[T]:
    """The items, shown as this work. Each counts as done when the next is asked for.

    Loop over the result at once. If it were kept in a variable, an error would leave its bar standing.
    """
    with shown(work):
        for item in items:
            yield item
            work.done += 1


def add(unit: str, count: float) -> None:
    """Count towards any work under way that is measured in this unit."""
    with _lock:
        for work in _under_way:
            if work.unit == unit:
                work.done += count


def _screen() -> "TextIO | _Cell | None":
    """Where a person is watching, or None: in a pipe, a worker process, or a notebook that a program runs."""
    ipython = sys.modules.get("IPython")
    kernel = getattr(ipython and ipython.get_ipython(), "kernel", None)
    if kernel is not None:
        # Papermill and nbconvert say that nobody is there to answer `input`.
        is_watched = kernel.get_parent("shell").get("content", {}).get("allow_stdin")
        return _Cell() if is_watched else None
    processes = sys.modules.get("multiprocessing")
    if processes and processes.current_process().name != "MainProcess":
        return None
    is_terminal = hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
    return sys.stderr if is_terminal else None


class _Cell:
    """A file for tqdm that keeps one line under a cell. A widget would leave an error in the saved notebook."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._output: DisplayHandle | None = None

    def write(self, text: str) -> None:
        line = text.strip()
        content = {"text/plain": line} if line else {}
        if self._output is not None:
            self._output.update(content, raw=True)
        elif line:
            display = sys.modules["IPython.display"].display
            self._output = display({"text/plain": line}, raw=True, display_id=True)


def _layout(work: Work) -> str:
    """The bar's format, which shows as much as is known of the work."""
    if work.total:
        return WITH_TOTAL
    return WITH_COUNT if work.unit else TIME_ALONE


def _draw(work: Work, screen: TextIO | _Cell, ended: threading.Event) -> None:
    """Keep a bar up to date until the work has ended."""
    began = time.time()
    at_first = work.done
    if ended.wait(DELAY_S):
        return
    from tqdm import tqdm

    bar = tqdm(
        desc=work.name,
        total=work.total,
        initial=at_first,
        unit=work.unit,
        unit_scale=(work.total or sys.maxsize) >= 10_000,
        bar_format=_layout(work),
        file=screen,
        leave=False,
        ncols=100 if isinstance(screen, _Cell) else None,
        dynamic_ncols=not isinstance(screen, _Cell),
    )
    bar.start_t = began

    def make_way(_message: logging.LogRecord) -> bool:
        bar.clear()
        return True

    log = logging.getLogger("wattbook")
    log.addFilter(make_way)
    with bar:
        while True:
            bar.n = int(work.so_far())
            bar.set_postfix_str(_part_of(work))  # this draws the bar
            if ended.wait(REFRESH_S):
                break
    log.removeFilter(make_way)


def _part_of(outermost: Work) -> str:
    """How far the oldest of the work within it has got, such as one run of a comparison."""
    with _lock:
        parts = [work for work in _under_way if work is not outermost]
    for part in parts:
        if part.total:
            return f"{part.name} {part.so_far() / part.total:.0%}"
    return ""
