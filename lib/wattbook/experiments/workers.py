"""Running a study's jobs on local cores, or on a Dask cluster."""

import logging
import signal
from collections.abc import Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from itertools import islice
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

import joblib
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from wattbook.errors import OUT_OF_MEMORY, InputError
from wattbook.experiments.jobs import Found, Inputs, Job

if TYPE_CHECKING:
    import distributed

Outcome = tuple[Job, Found | str]  # what a run found, or why it failed
PATIENCE_S = 2.0  # how long Dask may be silent before we look for the reason
_shared: Inputs = {}  # a local worker's copy of the inputs
log = logging.getLogger("wattbook")


def _attempt(job: Job, *inputs: object) -> Found | str:
    """What a job finds with these inputs, or why it failed."""
    try:
        return job.function(*inputs, **job.values)
    except InputError as error:
        return str(error)
    except MemoryError:
        return OUT_OF_MEMORY
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def _attempt_in_worker(job: Job) -> Found | str:
    """Attempt a job with the inputs that this process was given when it started."""
    return _attempt(job, *map(_shared.get, job.inputs))


def _start_worker(shared: Inputs) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver stops its workers
    _shared.update(shared)


def locally(jobs: list[Job], shared: Inputs, workers: int | None) -> Generator[Outcome, None, None]:
    """Each job's outcome as it ends. By default there is a process for each core that this one may use."""
    workers = min(workers or joblib.cpu_count(), len(jobs))
    if workers <= 1:
        yield from ((job, _attempt(job, *map(shared.get, job.inputs))) for job in jobs)
        return
    inputs = joblib.wrap_non_picklable_objects(shared, keep_wrapper=False)
    # The timeout ends workers whose driver was killed.
    pool = ProcessPoolExecutor(workers, timeout=10, initializer=_start_worker, initargs=(inputs,))
    try:
        left = iter(jobs)
        futures: dict[Future, Job] = {}
        while True:
            # Few are handed over at a time: loky cannot shut down cleanly with a backlog.
            for job in islice(left, 2 * workers - len(futures)):
                futures[pool.submit(_attempt_in_worker, job)] = job
            if not futures:
                return
            for done in wait(futures, return_when=FIRST_COMPLETED).done:
                found = "its worker died" if done.exception() else done.result()
                yield futures.pop(done), found
    except BrokenProcessPool:
        raise InputError(
            "a worker died, perhaps out of memory; run again to resume, with fewer --workers"
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def on_dask(jobs: list[Job], shared: Inputs, address: str) -> Generator[Outcome, None, None]:
    """Each job's outcome as it ends, from the workers of the Dask scheduler at this address."""
    try:
        import dask
        import distributed
    except ImportError:
        raise InputError('--scheduler needs Dask: pip install ".[dask]"') from None
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from None
    lost = InputError(f"the Dask scheduler at {address} stopped answering; run again to resume")
    with _quiet_dask(), client:
        # The scheduler unpacks what it is sent, so it needs Wattbook as the workers do.
        if not client.run_on_scheduler(lambda: bool(__import__("importlib.util").util.find_spec("wattbook"))):
            raise InputError(f"the Dask scheduler at {address} runs in an environment without Wattbook")
        # Inputs go as tasks, which the scheduler can redo. Scattered data may die with a single worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            sent = {
                name: client.submit(lambda held=value: held, pure=False) for name, value in shared.items()
            }
        futures = {client.submit(_attempt, job, *map(sent.get, job.inputs), pure=False): job for job in jobs}
        finished: SimpleQueue = SimpleQueue()
        for future in futures:
            future.add_done_callback(finished.put)
        try:
            while futures:
                done = _next_finished(finished, client, address)
                if done.status == "cancelled":
                    raise lost
                yield futures.pop(done), _outcome(done)
        except (OSError, distributed.client.FutureCancelledError):
            raise lost from None


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """Dask logs a lost connection with tracebacks. We report it in one line."""
    theirs = logging.getLogger("distributed.client")
    level = theirs.level
    theirs.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        theirs.setLevel(level)


def _next_finished(finished: SimpleQueue, client: "distributed.Client", address: str) -> "distributed.Future":
    """Wait for a run to end, and say so if the wait is for want of workers."""
    said = False
    while True:
        try:
            return finished.get(timeout=PATIENCE_S)
        except Empty:
            if client.status != "running":
                raise ConnectionError from None
            if not said and not client.nthreads():
                log.warning("The Dask scheduler at %s has no workers. Waiting for one to join.", address)
                said = True


def _outcome(done: "distributed.Future") -> Found | str:
    """What a job found on a Dask worker, or why it failed there."""
    from distributed import KilledWorker

    if done.status != "error":
        return done.result()
    error = done.exception()
    if isinstance(error, KilledWorker):
        return "every worker that tried it died"
    return f"a worker could not load it, and needs the same Wattbook: {type(error).__name__}: {error}"
