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
from typing import Any, TypeVar

import llvmlite.binding
import llvmlite.ir
import numba
import numpy as np
from numba.core import compiler, compiler_machinery, ir, untyped_passes
from numba.extending import intrinsic, overload

from wattbook import progress, warmup
from wattbook.jit import inlined

T = TypeVar("T")

GRACE_S = 1.0  # how long interrupted work gets to stop, before it is left to end by itself

# Compiled code finds the flag by name, since a kernel that held its address could not be cached.
_SYMBOL = "wattbook_stop"
_flag = np.zeros(1, np.uint8)
llvmlite.binding.add_symbol(_SYMBOL, _flag.ctypes.data)


class Stopped(Exception):
    """Ends compiled code once the flag is up. numba cannot raise `KeyboardInterrupt` itself."""


def _flag_is_up() -> bool:
    """In plain Python. Compiled code gets `_compiled_flag_is_up` in its place."""
    warmup.check_the_time()
    return bool(_flag[0])


@intrinsic
def _load_flag(_typing_context: Any) -> tuple[Any, Callable]:
    def generate(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        flag = builder.module.globals.get(_SYMBOL)
        if flag is None:
            flag = llvmlite.ir.GlobalVariable(builder.module, llvmlite.ir.IntType(8), _SYMBOL)
        return builder.load_atomic(flag, "monotonic", 1)  # atomic, or the optimiser would read it only once

    return numba.uint8(), generate


@overload(_flag_is_up, jit_options={"forceinline": True, "_nrt": False})
def _compiled_flag_is_up() -> Callable[[], bool]:
    return lambda: _load_flag() != 0


@inlined
def stop_if_asked() -> None:
    """Call this in every loop of a kernel that may run for long."""
    if _flag_is_up():
        raise Stopped


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _CheckInLoops(compiler_machinery.FunctionPass):
    """Puts a call of `stop_if_asked` at the head of every loop."""

    _name = "wattbook_check_in_loops"

    def __init__(self) -> None:
        compiler_machinery.FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        blocks = state.func_ir.blocks
        # Every loop has a jump to a block that is numbered no higher than the block it comes from.
        heads = {
            target
            for label, block in blocks.items()
            for target in block.terminator.get_targets()
            if target <= label
        }
        for block in (blocks[label] for label in heads):
            check = block.scope.redefine("$check", block.loc)
            nothing = block.scope.redefine("$checked", block.loc)
            block.body[:0] = [
                ir.Assign(ir.Global("stop_if_asked", stop_if_asked, block.loc), check, block.loc),
                ir.Assign(ir.Expr.call(check, (), (), block.loc), nothing, block.loc),
            ]
        return bool(heads)


class StoppableCompiler(compiler.CompilerBase):
    """numba's usual compiler, as a `pipeline_class` for users' code, whose loops may never end."""

    def define_pipelines(self) -> list[Any]:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_CheckInLoops, untyped_passes.InlineClosureLikes)
        passes.finalize()
        return [passes]


def run(call: Callable[[], T], work: progress.Work | None = None) -> T:
    """Call a kernel in such a way that an interrupt stops it. If it lasts, show its `work`, or else the time."""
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
    results: dict[int, T] = {}
    errors: dict[int, BaseException] = {}
    left = enumerate(calls)
    finished = [threading.Event() for _ in range(min(threads, len(calls)))]

    def work(done: threading.Event) -> None:
        number = -1
        try:
            for number, call in left:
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
        errors[-1] = interrupt
        _stop({worker: done for worker, done in zip(workers, finished, strict=True) if worker.is_alive()})
        raise
    if errors:
        raise errors[min(errors)]
    return [results[number] for number in range(len(calls))]


def _stop(workers: dict[threading.Thread, threading.Event]) -> None:
    """Interrupt threads, whether they are in compiled code or in Python."""
    _flag[0] = 1
    try:
        for worker in workers:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(worker.ident or 0), ctypes.py_object(KeyboardInterrupt)
            )
        deadline = time.monotonic() + GRACE_S
        for done in workers.values():
            done.wait(deadline - time.monotonic())
    finally:
        _flag[0] = 0
