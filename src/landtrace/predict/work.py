"""What a job has to work with: a scratch folder, threads, memory, a device, perhaps a cluster."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path
from typing import TYPE_CHECKING, Self

import cv2

from landtrace.scene.handles import decode_alone

if TYPE_CHECKING:
    from landtrace.predict.cluster import Cluster


DEFAULT_MEMORY_MB = 1000
# The interpreter, its libraries and GDAL's cache, before any pixel is worked on.
BASE_MEMORY_MB = 330
# What one thread holds in any stage but the network's.
_THREAD_MEMORY_MB = 70
MIN_MEMORY_MB = 400


class Work:
    """Runs the stages of one job. Use it in a `with` block, which ends its threads.

    `memory_mb` None stands for `DEFAULT_MEMORY_MB`, which a network too large for it may exceed.
    """

    def __init__(
        self,
        folder: Path,
        threads: int = 1,
        memory_mb: float | None = None,
        device: str = "cpu",
        numerics: str = "auto",
        cluster: Cluster | None = None,
    ) -> None:
        self.folder = folder
        self.threads = threads
        self.memory_mb = memory_mb
        self.device = device
        self.numerics = numerics
        self.cluster = cluster
        self.workers = self.how_many_fit(_THREAD_MEMORY_MB)
        self._inside = threading.local()
        self._stopping = threading.Event()
        self._pool = ThreadPoolExecutor(self.workers, "landtrace")

    def __enter__(self) -> Self:
        # Blocks are the unit of parallel work: OpenCV's own threads would only compete with ours.
        self._opencv_threads = cv2.getNumThreads()
        cv2.setNumThreads(1)
        self._decoded_alone = decode_alone.get()
        decode_alone.set(self.threads < cv2.getNumberOfCPUs())
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._pool.shutdown(cancel_futures=True)
        cv2.setNumThreads(self._opencv_threads)
        decode_alone.set(self._decoded_alone)

    def how_many_fit(self, each_mb: float, shared_mb: float = 0) -> int:
        """How many threads may each hold `each_mb` at once: at least one."""
        spare = (self.memory_mb or DEFAULT_MEMORY_MB) - BASE_MEMORY_MB - shared_mb
        return max(1, min(self.threads, int(spare // each_mb)))

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Like the built-in `map`, on threads, and never more than a few items ahead.

        Called from inside another `map`, it runs on the thread that calls it.
        """
        if self.nested:
            return (self._run(function, item) for item in items)
        return self._map_on_threads(function, items)

    def submit[Result](self, function: Callable[[], Result]) -> Future[Result]:
        """Start one function on a thread. Called from inside `map`, it runs at once."""
        if not self.nested:
            return self._pool.submit(copy_context().run, self._run, lambda _: function(), None)
        done: Future[Result] = Future()
        done.set_result(function())
        return done

    @property
    def nested(self) -> bool:
        """Whether the caller is one of this job's threads."""
        return getattr(self._inside, "flag", False)

    def stop_if_asked(self) -> None:
        """Raise once the job has ended, so that a long item does not hold up Ctrl-C."""
        if self._stopping.is_set():
            raise CancelledError

    def _map_on_threads[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        context = copy_context()

        def run(item: Item) -> Result:
            return context.copy().run(self._run, function, item)

        yield from self._pool.map(run, items, buffersize=2 * self.workers)

    def _run[Item, Result](self, function: Callable[[Item], Result], item: Item) -> Result:
        self.stop_if_asked()
        self._inside.flag = True
        return function(item)
