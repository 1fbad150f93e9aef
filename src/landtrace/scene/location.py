"""Where a raster is kept: its name without secrets, and a stamp that changes when it does."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

Location = str | os.PathLike[str]

_REMOTE = re.compile(
    r"\b(https?|ftp|s3|gs|az|oss):/|/vsi(curl|s3|gs|az|adls|oss|swift|webhdfs)", re.I
)


def locate(path: Location) -> str:
    """The name to open: absolute for a local file, so that it means the same in any process."""
    text = os.fspath(path)
    if os.path.lexists(text):
        return str(Path(text).absolute())
    # `Path` drops one of a URL's two slashes.
    return re.sub(r"\b(https?|ftp|s3|gs|az|oss):/(?!/)", r"\1://", text, count=1)


def is_remote(path: Location) -> bool:
    """Whether reading the path uses the network."""
    return bool(_REMOTE.search(os.fspath(path)))


def display_name(path: Location) -> str:
    """The path as it may be shown or stored: a URL loses its user, password and query."""
    text = os.fspath(path)
    if not is_remote(text):
        return text
    if inner := re.match(r"/vsicurl\?(?:.*&)?url=([^&]*)", text):
        text = unquote(inner[1])
    return re.sub(r"(?<=://)[^/]*@", "", locate(text).partition("?")[0])


def local_stamp(path: str) -> tuple[int, ...]:
    """Numbers that change when a file does; none for what is not a file on a disk."""
    try:
        status = Path(path).stat()
    except OSError:
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
