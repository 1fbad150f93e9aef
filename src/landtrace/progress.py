"""Progress bars and remarks. They go to stderr only, so stdout is free for results."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from rich.progress import Progress

LOG_INTERVAL_S = 10.0

_quiet = ContextVar("quiet", default=False)
_bars: ContextVar[Progress | None] = ContextVar("bars", default=None)


class Advance(Protocol):
    """Moves a task on by `amount`, and shows `note` beside it. Safe to call from any thread."""

    def __call__(self, amount: float = 1, note: str | None = None) -> None: ...


@contextmanager
def quietly(quiet: bool = True) -> Iterator[None]:
    """Silence `say` and `task` inside the block. An inner block cannot undo an outer one."""
    token = _quiet.set(quiet or _quiet.get())
    try:
        yield
    finally:
        _quiet.reset(token)


def is_quiet() -> bool:
    """Whether progress is silenced here."""
    return _quiet.get() or sys.stderr is None  # as in a windowed program on Windows


def printable(text: str) -> str:
    """Text for a terminal: control characters, as in a file's name, are spelled out."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str) -> None:
    """Tell the user something, word for word. Call it from the job's own thread."""
    if not is_quiet():
        print(printable(text), file=sys.stderr, flush=True)


@contextmanager
def task(title: str, total: float | None = None) -> Iterator[Advance]:
    """Show a step's progress: a bar on a terminal, and a line now and then in a log."""
    if is_quiet():
        yield lambda amount=1, note=None: None
    elif sys.stderr.isatty():
        with _bar(printable(title), total) as advance:
            yield advance
    else:
        yield _log(printable(title), total, time.monotonic)


@contextmanager
def _bar(title: str, total: float | None) -> Iterator[Advance]:
    with _display() as bars:
        row = bars.add_task(title, total=total, note="")

        def advance(amount: float = 1, note: str | None = None) -> None:
            bars.advance(row, amount)
            if note is not None:
                bars.update(row, note=printable(note))

        try:
            yield advance
        finally:
            bars.remove_task(row)


@contextmanager
def _display() -> Iterator[Progress]:
    """The one live display, which tasks inside other tasks share."""
    if (bars := _bars.get()) is not None:
        yield bars
        return
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=Console(stderr=True, markup=False, emoji=False, highlight=False),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    token = _bars.set(bars)
    try:
        with bars:
            yield bars
    finally:
        _bars.reset(token)


def _log(title: str, total: float | None, clock: Callable[[], float]) -> Advance:
    lock = Lock()
    done, latest_note, printed_at = 0.0, "", clock()
    print(title, file=sys.stderr, flush=True)

    def advance(amount: float = 1, note: str | None = None) -> None:
        nonlocal done, latest_note, printed_at
        with lock:
            done += amount
            latest_note = latest_note if note is None else printable(note)
            if clock() - printed_at >= LOG_INTERVAL_S:
                printed_at = clock()
                state = f"{done / total:.0%}" if total else f"{done:,.0f}"
                print(f"{title}: {state} {latest_note}".rstrip(), file=sys.stderr, flush=True)

    return advance
