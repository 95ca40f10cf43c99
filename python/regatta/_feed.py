"""The batches of an iterable, epoch after epoch, read one ahead of the steps."""

import collections
import functools
import itertools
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
        skipper: Iterable[Any] | None = None,
    ) -> None:
        """`again` starts the next epoch, if there can be one.

        `skipper` can be iterated in place of an epoch of known `length`.
        """
        self.name = name
        self.samples: int | None = None  # In a batch, if it groups them itself.
        self.length: int | None = None  # Of an epoch, if the iterable says.
        self.has_epochs = True  # If not, it ends with the first.
        self.taken = 0  # Over all epochs.
        self._items = items
        self._again = again
        self._convert = convert
        self._skipper = skipper
        self._read = 0  # In this epoch.
        self._to_skip = 0
        self._is_fresh = True
        self._coming: collections.deque[Future[Any]] = collections.deque()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._end_thread = weakref.finalize(self, self._jobs.put, None)

    def close(self) -> None:
        """Drops the iterator, and so a DataLoader's workers."""
        self._items, self._again = iter(()), None
        self._coming.clear()
        self._end_thread()

    def _submit(self, job: Callable[[], Any]) -> None:
        """Ctrl-C then cannot end a generator, or lose what it gave."""
        if self._thread is None:
            # Python would not exit while an executor's thread waited for data.
            self._thread = threading.Thread(
                target=_work, args=[self._jobs], daemon=True
            )
            self._thread.start()
        future: Future[Any] = Future()
        self._jobs.put((future, job))
        self._coming.append(future)

    def _request(self) -> None:
        items, convert = self._items, self._convert
        name = f"batch {self._read} of {self.name}"

        def read() -> Any:
            item = next(items, _END)
            return None if item is _END else convert(item, name)

        self._submit(read)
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
        length = self.length or taken
        if taken > length and self.has_epochs and self._skipper is not None:
            epochs, self._to_skip = divmod(taken, length)
            for _ in range(epochs - 1):
                collections.deque(self._skipper, maxlen=0)
            self._restart()

    def _skip(self) -> None:
        while self._to_skip > 0:
            if not self._coming:
                unwanted = itertools.islice(self._items, self._to_skip)
                self._submit(functools.partial(sum, (1 for _ in unwanted)))
            skipped = self._coming[0].result()
            self._coming.clear()
            self._read += skipped
            self._to_skip -= skipped
            if self._to_skip and not (
                self._read and self.has_epochs and self._restart()
            ):
                raise InputError(
                    f"{self.name} ended after {self.taken - self._to_skip} batches, "
                    f"but the checkpoint took {self.taken}; give it from its start"
                )

    def epoch(self) -> Iterator[_core.Data]:
        """Each batch once, from the start."""
        if not self._is_fresh:
            self._restart()
        self._is_fresh = False
        for index, item in enumerate(self._items):
            yield self._convert(item, f"batch {index} of {self.name}")

    def describe(self) -> str:
        """All that is known of which batches it gives, without reading them."""
        if self.samples:
            return f"batches of {self.samples} samples"
        return f"{self.length} batches" if self.length else ""

    def check_caller(self) -> None:
        """The steps wait for the iterable, so it cannot wait for them."""
        if threading.current_thread() is self._thread:
            raise InputError(
                f"{self.name} is read ahead on another thread, and cannot use its "
                "Training; give each batch to `step` in a loop of your own"
            )

    @property
    def repeats(self) -> bool:
        return self._again is not None
