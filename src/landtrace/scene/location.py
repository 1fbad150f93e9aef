"""Where a raster is kept: its name without secrets, and a stamp that changes when it does."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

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


def remote_stamp(url: str) -> tuple[str | None, ...] | None:
    """What an HTTP server says of a file's version, or None if it will not say."""
    import base64
    import http.client
    import urllib.request

    parts = urlsplit(url.removeprefix("/vsicurl/"))
    if parts.scheme not in ("http", "https"):
        return None
    login, _, host = parts.netloc.rpartition("@")
    # A URL is signed for GET, so HEAD may be refused.
    request = urllib.request.Request(parts._replace(netloc=host).geturl())
    request.add_header("Range", "bytes=0-0")
    if login:
        basic = base64.b64encode(unquote(login).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {basic}")
    for _ in range(3):
        try:
            with urllib.request.urlopen(request, timeout=20) as reply:
                stamp = tuple(map(reply.headers.get, ("ETag", "Last-Modified", "Content-Range")))
                return stamp if any(stamp[:2]) else None
        except (OSError, ValueError, http.client.HTTPException):
            continue
    return None
