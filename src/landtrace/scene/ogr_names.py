"""Names under which pyogrio reaches a local file.

It takes every name for a URI, and drops what comes before a `!` or after a `;`. Left to itself,
it would write `New!/roofs.gpkg` as `/roofs.gpkg`.
"""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_MISREAD = re.compile(r"[!;\t\r\n]")


@contextmanager
def ogr_name(path: str | Path) -> Iterator[str]:
    """The name to give pyogrio, to read or to make this file and those that go with it."""
    if "://" in str(path):
        yield str(path)
        return
    path = Path(path).absolute()
    if path.drive or not _MISREAD.search(str(path)):  # It leaves a Windows path alone.
        yield str(path)
        return
    stem = _MISREAD.sub("_", path.stem)
    with tempfile.TemporaryDirectory(prefix="landtrace-") as folder:
        for file in path.parent.iterdir():
            if file == path or file.name.startswith(f"{path.stem}."):
                Path(folder, stem + file.name.removeprefix(path.stem)).symlink_to(file)
        yield str(Path(folder, stem + path.suffix))
        for file in Path(folder).iterdir():
            if not file.is_symlink():
                shutil.move(file, path.with_name(path.stem + file.name.removeprefix(stem)))
