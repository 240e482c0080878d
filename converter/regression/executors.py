"""Runs jobs on this machine or on a Dask cluster, and yields each as it finishes."""

from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import replace
from threading import Event

from converter.errors import InvalidParameterError, LibraryLoadError, TimedOutError
from converter.regression.isolation import Finished, run_isolated
from converter.regression.jobs import Job, Result, Status

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 120


def run_here(jobs: Sequence[Job], at_once: int) -> Generator[tuple[Job, Finished], None, None]:
    cancelled = Event()
    pool = ThreadPoolExecutor(at_once)
    try:
        futures = {pool.submit(run_isolated, job, cancelled): job for job in jobs}
        for future in as_completed(futures):
            yield futures.pop(future), future.result()
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def run_on_cluster(jobs: Sequence[Job], address: str) -> Generator[tuple[Job, Finished], None, None]:
    """Dask gives the job of a worker that dies to another. Plugin files travel with the jobs, models do not."""
    try:
        import distributed
    except ImportError:
        raise LibraryLoadError("--scheduler needs Dask. Install scopefuse[cluster].") from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InvalidParameterError(f"--scheduler: no Dask scheduler answers at {address!r}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError:
            raise TimedOutError(f"the scheduler at {address} has no workers. Start some with `dask worker`.") from None
        futures = {
            client.submit(run_isolated, replace(job, shipped_plugins=job.plugin_files()), pure=False): job
            for job in jobs
        }
        for future in distributed.as_completed(list(futures), loop=client.loop):
            job = futures.pop(future)
            try:
                finished = future.result()
            except distributed.KilledWorker:
                finished = Finished(Result(job.name, job.target, Status.CRASHED, "each worker that ran it died"), {})
            except (CancelledError, distributed.client.FutureCancelledError):
                raise TimedOutError(f"the scheduler at {address} was lost. Continue with --resume.") from None
            except Exception as error:  # Whatever a worker raises, such as for a full disk.
                finished = Finished(Result(job.name, job.target, Status.ERROR, f"on the worker: {error!r}"), {})
            yield job, finished
