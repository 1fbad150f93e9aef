"""Files are made in a hidden folder beside their place, and moved there only when whole."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import locket

from landtrace.errors import InputError
from landtrace.scene.layer import digest
from landtrace.wording import without_secrets

_LONGEST_NAME = 200


@contextmanager
def claim(output: Path) -> Iterator[Path]:
    """Lock `output` against other runs, and give the hidden folder that belongs to it.

    The folder holds an empty `staged/`. It goes at the end, unless something else is left in it.
    Missing parent folders are made, and go again if they stay empty.
    """
    name = output.name if len(os.fsencode(output.name)) < _LONGEST_NAME else digest(output.name)
    home = output.parent / f".{name}.landtrace"
    if output.is_dir() and not home.exists():  # Its parent may be read-only, or another disk.
        home = output / ".landtrace"
    lock = locket.lock_file(home / "lock", timeout=0)
    with ExitStack() as cleanup:
        try:
            for folder in [*_missing_parents(output), home]:
                folder.mkdir(exist_ok=True)
                cleanup.callback(_remove_if_empty, folder)
            lock.acquire()
        except locket.LockError:
            raise InputError(
                f"Another run is writing {output}. Wait for it to end, or choose another output."
            ) from None
        except OSError as error:
            raise unwritable(output, error) from error
        cleanup.callback(_unlock, lock, home / "lock")
        shutil.rmtree(home / "staged", ignore_errors=True)
        (home / "staged").mkdir()
        cleanup.callback(shutil.rmtree, home / "staged", ignore_errors=True)
        yield home


@contextmanager
def work_folder(
    output: Path, home: Path, workdir: str | Path | None, can_resume: Callable[[Path], bool]
) -> Iterator[Path]:
    """The same folder for every run on one output. It outlives a run only if it can be resumed."""
    folder = usual = home / "work"
    if workdir is not None:
        folder = local_path(workdir) / f".landtrace-{digest(str(output))}"
    try:
        if folder != usual and usual.is_dir():  # `--workdir` is the way out of a full disk.
            shutil.rmtree(folder, ignore_errors=True)
            shutil.move(usual, folder)
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unwritable(folder.parent, error) from error
    try:
        yield folder
    except BaseException:
        if not can_resume(folder):
            shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder, ignore_errors=True)


def local_path(path: str | Path) -> Path:
    """The real path of something to write. A URL is refused."""
    text = os.fspath(path)
    if not text or "://" in text or text.startswith("/vsi"):
        raise InputError(
            f"{without_secrets(text)!r} cannot be written: it is not a local path. "
            "Write to a local disk, and copy the result."
        )
    return Path(os.path.realpath(text))


def unwritable(path: Path, error: OSError) -> InputError:
    """The error for a place where nothing can be made."""
    return InputError(f"{path} cannot be written: {error.strerror or error}. Choose another place.")


def _missing_parents(output: Path) -> list[Path]:
    """The folders to make for an output, outermost first."""
    missing = [folder for folder in reversed(output.parents) if not folder.exists()]
    # A new top-level folder is a typing error or a disk that is not mounted.
    if missing and len(missing[0].parts) <= 2:
        raise InputError(
            f"{output} cannot be written: the folder {missing[0]} does not exist. "
            "Make or mount it, or choose another place."
        )
    return missing


def _remove_if_empty(folder: Path) -> None:
    """Remove a folder that holds nothing."""
    with suppress(OSError):
        folder.rmdir()


def flush(files: Iterable[Path]) -> None:
    """Get the files onto the disk, so that a power cut cannot leave them named and empty."""
    for path in files:
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def _unlock(lock: locket._Locker, path: Path) -> None:
    # Removing the file first keeps a second run from locking it just before it goes. Windows
    # refuses that order, and there the other one is safe.
    with suppress(PermissionError):
        path.unlink(missing_ok=True)
        lock.release()
        return
    lock.release()
    with suppress(OSError):
        path.unlink()
