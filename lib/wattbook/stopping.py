"""Stopping compiled code on Ctrl-C, SIGTERM or Jupyter's stop button.

Python handles a signal only in the main thread, and only between its own instructions. So the main thread hands
long work to other threads and waits for it. If the wait is interrupted, it raises a flag that the engines' loops,
and every loop of a user's policy, look at. The flag is one for the process, as Ctrl-C is.
"""

import ctypes
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from numba.extending import overload

from wattbook import numba_internals, progress, warmup
from wattbook.jit import inlined
from wattbook.numba_internals import load_stop_flag, reference_counting, stop_flag

T = TypeVar("T")

GRACE_S = 1.0  # how long interrupted work gets to stop, before it is left to end by itself


class Stopped(Exception):
    """Ends compiled code once the flag is up. numba cannot raise `KeyboardInterrupt` itself."""


def _flag_is_up() -> bool:
    """Whether to stop, as plain Python asks it. Compiled code gets `_compiled_flag_is_up` in its place."""
    warmup.check_the_time()
    return bool(stop_flag[0])


@overload(_flag_is_up, jit_options={"forceinline": True, **reference_counting(False)})
def _compiled_flag_is_up() -> Callable[[], bool]:
    return lambda: load_stop_flag() != 0


@inlined
def stop_if_asked() -> None:
    """Call this in every loop of a kernel that may run for long."""
    if _flag_is_up():
        raise Stopped


# The `pipeline_class` for users' code, whose loops may never end.
StoppableCompiler = numba_internals.calling_in_every_loop(stop_if_asked)


def run(call: Callable[[], T], work: progress.Work | None = None) -> T:
    """Call a kernel in such a way that an interrupt stops it. A long call shows its `work`, or else the time."""
    with progress.shown(work or progress.Work("working")):
        if threading.current_thread() is not threading.main_thread():
            return call()
        return _on_threads([call], threads=1)[0]


def run_all(calls: Sequence[Callable[[], T]], threads: int, name: str = "working") -> list[T]:
    """The results of these calls, made on up to so many threads, and shown under this name.

    The first error ends the work and is raised.
    """
    work = progress.Work(name, len(calls), "runs")

    def counted(call: Callable[[], T]) -> T:
        result = call()
        work.done += 1
        return result

    with progress.shown(work):
        return _on_threads([partial(counted, call) for call in calls], threads)


def _on_threads(calls: Sequence[Callable[[], T]], threads: int) -> list[T]:
    """The results of the calls, in order. Each thread takes the next call that is left, while this one waits."""
    results: dict[int, T] = {}
    errors: dict[int, BaseException] = {}
    remaining = enumerate(calls)
    finished = [threading.Event() for _ in range(min(threads, len(calls)))]

    def work(done: threading.Event) -> None:
        number = -1
        try:
            for number, call in remaining:
                if errors:
                    break
                results[number] = call()
        except BaseException as error:
            errors[number] = error
        finally:
            done.set()

    workers = [threading.Thread(target=work, args=[done], daemon=True) for done in finished]
    try:
        for worker in workers:
            worker.start()
        for done in finished:
            while not done.wait(0.1):  # a signal that reached another thread is seen on waking
                pass
    except BaseException as interrupt:
        errors[-1] = interrupt  # so that no thread takes another call
        _stop({worker: done for worker, done in zip(workers, finished, strict=True) if worker.is_alive()})
        raise
    if errors:
        raise errors[min(errors)]
    return [results[number] for number in range(len(calls))]


def _stop(workers: dict[threading.Thread, threading.Event]) -> None:
    """Interrupt threads, whether they are in compiled code or in Python."""
    stop_flag[0] = 1
    try:
        for worker in workers:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(worker.ident or 0), ctypes.py_object(KeyboardInterrupt)
            )
        deadline = time.monotonic() + GRACE_S
        for done in workers.values():
            done.wait(deadline - time.monotonic())
    finally:
        stop_flag[0] = 0
