"""Timing for benchmarks. Rivals take turns, and the best turn counts, so a busy machine favours neither."""

import subprocess
import sys
import time
from pathlib import Path

WATTBOOK = Path(sys.executable).with_name("wattbook")


def best(*functions, turns=3):
    """The shortest time of each function, in seconds."""
    times = [[] for _ in functions]
    for _ in range(turns):
        for function, taken in zip(functions, times, strict=True):
            began = time.perf_counter()
            function()
            taken.append(time.perf_counter() - began)
    return [min(taken) for taken in times]


def process(*words, **options):
    """A function that runs a command to its end and returns what it printed."""
    return lambda: (
        subprocess.run(list(map(str, words)), check=True, capture_output=True, text=True, **options).stdout
    )


def alone(setup, statement):
    """Seconds for a statement, warm, and the peak memory in GB, in a process of its own."""
    code = f"import resource, sys, timing, cases, wattbook as wb\n{setup}\n"
    code += f"print(*timing.best(lambda: {statement}, turns=2), resource.getrusage(0).ru_maxrss)"
    here = Path(__file__).parent
    seconds, peak = process(
        sys.executable, "-c", f"import sys; sys.path += [{str(here)!r}, {str(here.parent)!r}]\n{code}"
    )().split()
    return float(seconds), int(peak) / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def row(what, seconds, note=""):
    print(f"| {what} | {seconds:.3g} s | {note} |", flush=True)
