"""Work that runs in order, apart from the thread that submits it."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from converter.errors import InvalidParameterError, TimedOutError

T = TypeVar("T")


class Stream:
    """After a failure, later work fails with the same error, unrun, until `synchronize` has raised it.

    As a context manager, it synchronizes and closes on exit.
    """

    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(max_workers=1, thread_name_prefix="scopefuse-stream")
        self._failure: BaseException | None = None

    def submit(self, work: Callable[[], T]) -> Future[T]:
        """Queues any function, such as a copy between tensors."""

        def guarded() -> T:
            if self._failure is not None:
                raise self._failure
            try:
                return work()
            except BaseException as error:
                self._failure = error
                raise

        return self._queue(guarded)

    def synchronize(self, timeout: float | None = None) -> None:
        """Waits for all work submitted so far, and raises its first error. After a timeout the work goes on."""
        marker = self._queue(self._take_failure)
        if not wait([marker], timeout).done and marker.cancel():
            raise TimedOutError(f"The stream did not finish within {timeout} s.")
        if (failure := marker.result()) is not None:
            raise failure

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._worker.shutdown(cancel_futures=kind is not None)
        if kind is None and (failure := self._take_failure()) is not None:
            raise failure

    def _queue(self, work: Callable[[], T]) -> Future[T]:
        try:
            return self._worker.submit(work)
        except RuntimeError:
            raise InvalidParameterError("The stream is closed.") from None

    def _take_failure(self) -> BaseException | None:
        failure, self._failure = self._failure, None
        return failure
