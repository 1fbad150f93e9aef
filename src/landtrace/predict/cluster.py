"""Maps blocks over the workers of a Dask scheduler. Results come back to the client's disk."""

import asyncio
import os
import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import cv2
from distributed import Client, Future, KilledWorker, get_worker

from landtrace.errors import InputError
from landtrace.scene.handles import decode_alone
from landtrace.version import __version__
from landtrace.wording import without_secrets

CONNECT_S = 10
# How long a job waits with no worker at all: they may be starting, or starting again.
NO_WORKER_S = 30
_POLL_S = 2
# Finished blocks wait on their workers, so this bounds the workers' memory, not the client's.
_IN_FLIGHT_PER_THREAD = 3
_RESUME = "Run the same command again to go on where it stopped."
_unpickling = threading.Lock()


class Cluster:
    """A connection to a scheduler, for a `with` block. Several threads may use it at once."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._name = without_secrets(str(address))
        self._checked: set[str] = set()

    def __enter__(self) -> Self:
        try:
            self._client = Client(self._address, timeout=CONNECT_S, set_as_default=False)
        except (OSError, ValueError, RuntimeError, TypeError) as error:  # The last: TLS is not set.
            raise InputError(
                f"No Dask scheduler answers at {self._name} ({error}). Start one with `dask "
                "scheduler`, and give the address that it prints, such as tcp://HOST:8786."
            ) from None
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def check(self, paths: Iterable[str], probe: Callable[[], object] | None = None) -> None:
        """Refuse workers that lack this landtrace or the local files, or on which `probe` fails.

        URLs in `paths` have lost their signatures, so only `probe` can try them.
        """
        new = [path for path in paths if path not in self._checked and Path(path).is_file()]
        sizes = {str(Path(path).absolute()): Path(path).stat().st_size for path in new}
        with self._explaining_losses():
            self._threads()
            answers = self._client.run(
                _examine, __version__, sizes, pickle.dumps(probe), on_error="return"
            )
        for worker, problem in answers.items():
            if isinstance(problem, ImportError):
                problem = f"cannot import {problem.name}. Install landtrace[cluster] there."
            if isinstance(problem, str):  # any other error is a worker that has just gone
                raise InputError(f"The Dask worker {worker} {problem}")
        self._checked.update(new)

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Like the built-in `map`, a few items ahead for each worker thread.

        `function` is sent once. The items of a worker that dies are run again on another.
        """
        pending: deque[Future] = deque()
        with self._explaining_losses():
            # A task, unlike scattered data, can be made again when the worker that held it dies.
            shipped = self._client.submit(bytes, pickle.dumps(function), pure=False)
            threads, counted = self._threads(), time.monotonic()
            for item in items:
                pending.append(self._client.submit(_run, shipped, pickle.dumps(item), pure=False))
                if time.monotonic() - counted > _POLL_S:
                    threads, counted = self._threads(), time.monotonic()
                while len(pending) >= _IN_FLIGHT_PER_THREAD * threads:
                    yield self._result(pending.popleft())
            while pending:
                yield self._result(pending.popleft())

    @staticmethod
    def with_threads[Item, Result](function: Callable[[Item, int], Result], item: Item) -> Result:
        """For `map`: call `function` with the item, and the threads of the worker that has it."""
        return function(item, get_worker().state.nthreads)

    def _result(self, future: Future) -> Any:
        while True:
            try:
                result = future.result(timeout=_POLL_S)
                break
            except TimeoutError:
                if future.status == "error":
                    raise
                self._threads()
        if isinstance(result, InputError):
            raise result
        return result

    def _threads(self) -> int:
        """The threads of all workers, once there is one."""
        deadline = time.monotonic() + NO_WORKER_S
        while not (threads := self._count_threads()):
            if time.monotonic() > deadline:
                raise InputError(
                    f"The Dask scheduler at {self._name} has had no worker for {NO_WORKER_S} s. "
                    f"Start one with `dask worker {self._name}`. {_RESUME}"
                )
            time.sleep(0.2)
        return threads

    def _count_threads(self) -> int:
        if self._client.status != "running":
            raise CancelledError
        return sum(self._client.nthreads().values())

    @contextmanager
    def _explaining_losses(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker:
            raise InputError(
                f"One block killed several workers of {self._name}, most likely for lack of "
                f"memory. Give each worker thread 1 GB or more. {_RESUME}"
            ) from None
        except Exception as error:
            lost = isinstance(error, CancelledError | OSError) or self._client.status != "running"
            if isinstance(error, InputError) or not lost:
                raise
            raise InputError(f"The Dask scheduler at {self._name} was lost. {_RESUME}") from None


def _run(function: bytes, item: bytes) -> object:
    """One item, on a worker. Bad input is returned, so that Dask does not log it as a failure."""
    decode_alone.set(True)
    try:
        with _unpickling:
            call = _unpickled(function)
        return call(pickle.loads(item))
    except InputError as error:
        return InputError(str(error))
    except OSError as error:  # Raised on the client, it would pass for a lost connection.
        return InputError(f"The Dask worker {get_worker().address} failed: {error}. {_RESUME}")


@lru_cache(maxsize=2)
def _unpickled(function: bytes) -> Callable[..., object]:
    """The worker's one copy of a function, which keeps what it has worked out between items."""
    os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")
    cv2.setNumThreads(1)
    return pickle.loads(function)


async def _examine(version: str, sizes: dict[str, int], probe: bytes) -> str | None:
    # Off the worker's event loop, which must go on answering the scheduler.
    return await asyncio.to_thread(_problem, version, sizes, probe)


def _problem(version: str, sizes: dict[str, int], probe: bytes) -> str | None:
    """What would stop this worker, as the rest of a sentence."""
    if __version__ != version:
        return f"has landtrace {__version__}. Install {version} there, as here."
    advice = "Workers need every input, and the model folder, at the same path as this machine."
    for path, size in sizes.items():
        try:
            with Path(path).open("rb") as file:
                if file.seek(0, os.SEEK_END) != size:
                    return f"has a different file at {path}. {advice}"
        except OSError as error:
            return f"cannot read {path} ({error.strerror}). {advice}"
    try:
        if (call := pickle.loads(probe)) is not None:
            call()
    except InputError as error:
        return f"cannot read an input: {error}"
    return None
