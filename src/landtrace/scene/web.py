"""What GDAL does not hand out of a file on an HTTP server: its version and its raw bytes."""

import os
import re
from functools import cache
from typing import TYPE_CHECKING

from rasterio.errors import RasterioIOError

from landtrace.scene.gdal_log import guard_secrets

if TYPE_CHECKING:
    import requests

_TIMEOUT_S = 30


def remote_stamp(url: str) -> tuple[str | None, ...] | None:
    """The ETag, date and size that the server gives; None if it is not HTTP or will not answer."""
    for _ in range(8 if url.removeprefix("/vsicurl/").startswith("http") else 0):
        try:
            # A URL is signed for GET, so HEAD may be refused.
            headers = _get(url, "0-0").headers
        except RasterioIOError as error:
            if re.search("code: [24]|Timeout", str(error)):
                break
        else:
            return tuple(map(headers.get, ("ETag", "Last-Modified", "Content-Range")))
    return None


def fetch(url: str, offset: int, size: int | None) -> bytes:
    """`size` bytes from `offset`, or all from there on. A failure is raised as GDAL's would be."""
    return _get(url, f"{offset}-{offset + size - 1 if size else ''}").content


def _get(url: str, span: str) -> requests.Response:
    import requests

    guard_secrets(url)
    headers = {"Range": f"bytes={span}", "Accept-Encoding": "identity"}
    address = url.removeprefix("/vsicurl/")
    try:
        session = _session(os.getpid())
        with session.get(address, headers=headers, timeout=_TIMEOUT_S, stream=True) as reply:
            if reply.status_code == 206 and reply.content:
                return reply
            # A 200 would be the whole file, which is why the reply is streamed.
            cause = f"HTTP response code: {reply.status_code}"
    except (requests.RequestException, ValueError) as error:
        cause = type(error).__name__  # Its text holds the URL.
    raise RasterioIOError(cause)


@cache
def _session(process: int) -> requests.Session:
    """Open connections, which a forked child must not share."""
    import requests

    return requests.Session()
