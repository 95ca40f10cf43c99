"""The batches of an iterable, epoch after epoch, read one ahead of the steps."""

import collections
import queue
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any

from regatta import _core
from regatta._errors import InputError

_END = object()
_Job = tuple[Future[Any], Callable[[], Any]]


def _work(jobs: "queue.SimpleQueue[_Job | None]") -> None:
    while job := jobs.get():
        try:
            job[0].set_result(job[1]())
        except BaseException as error:
            job[0].set_exception(error)
        del job


class Feed:
    def __init__(
        self,
        name: str,
        items: Iterator[Any],
        again: Callable[[], Iterator[Any]] | None,
        convert: Callable[[Any, str], _core.Data],
        skipper: tuple[int, Iterable[Any]] | None = None,
    ) -> None:
        """`again` starts the next epoch, if there can be one.

        `skipper` has an epoch's length, and what to iterate in its place.
        """
        self.name = name
        self.makes_batches = False  # Out of samples.
        self.has_epochs = True  # If not, it ends with the first.
        self.taken = 0  # Over all epochs.
        self._items = items
        self._again = again
        self._convert = convert
        self._skipper = skipper
        self._read = 0  # In this epoch.
        self._to_skip = 0
        self._coming: collections.deque[Future[Any]] = collections.deque()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self.close = weakref.finalize(self, self._jobs.put, None)

    def _request(self) -> None:
        items, convert = self._items, self._convert
        name = f"batch {self._read} of {self.name}"

        def read() -> Any:
            item = next(items, _END)
            return None if item is _END else convert(item, name)

        if self._thread is None:
            # Python would not exit while an executor's thread waited for data.
            self._thread = threading.Thread(
                target=_work, args=[self._jobs], daemon=True
            )
            self._thread.start()
        future: Future[Any] = Future()
        self._jobs.put((future, read))
        self._coming.append(future)
        self._read += 1

    def _restart(self) -> bool:
        """On the caller's thread, as a DataLoader sets a signal's handler."""
        if self._again is None:
            return False
        self._items, self._read = self._again(), 0
        self._coming.clear()
        return True

    def peek(self, ahead: bool = False) -> _core.Data | None:
        """The batch after those taken, or None at the end.

        `ahead` starts to read the one after it.
        """
        self._skip()
        if not self._coming:
            self._request()
        if self._coming[0].result() is None and self.has_epochs and self._restart():
            self._request()
        batch: _core.Data | None = self._coming[0].result()
        if batch is not None and ahead and len(self._coming) == 1:
            self._request()
        return batch

    def advance(self, taken: int) -> None:
        """Drops the batch that `peek` gave, unless it has been counted."""
        if self.taken < taken:
            self.taken, _ = taken, self._coming.popleft()

    def resume(self, taken: int) -> None:
        """Goes on after an earlier run's batches, once the first was peeked at."""
        if taken == 0:
            return
        self._coming.clear()
        self.taken, self._to_skip = taken, taken - 1
        if self._skipper is not None and taken > self._skipper[0] and self.has_epochs:
            length, cheap = self._skipper
            epochs, self._to_skip = divmod(taken, length)
            for _ in range(epochs - 1):
                collections.deque(cheap, maxlen=0)
            self._restart()

    def _skip(self) -> None:
        while self._to_skip > 0:
            if next(self._items, _END) is not _END:
                self._read += 1
                self._to_skip -= 1
            elif self._read == 0 or not (self.has_epochs and self._restart()):
                raise InputError(
                    f"{self.name} ended after {self.taken - self._to_skip} batches, "
                    f"but the checkpoint took {self.taken}; give it from its start"
                )

    def epoch(self) -> Iterator[_core.Data]:
        """Each batch once, from the start."""
        if self._read > 0:
            self._restart()
        for index, item in enumerate(self._items):
            self._read += 1
            yield self._convert(item, f"batch {index} of {self.name}")

    @property
    def repeats(self) -> bool:
        return self._again is not None
