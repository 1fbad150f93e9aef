"""What GDAL passes over or changes in GeoJSON without a word."""

import json
import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time
from pathlib import Path

import numpy as np
import pyarrow as pa

_GEOMETRY = re.compile(rb'"geometry"\s*:\s*[{n]')
_MEMBER = re.compile(rb'"geometry"\s*:')
_BLANK = re.compile(rb'"(geometry|geometries|coordinates)"\s*:\s*(null|""|\{\s*\}|[][\s]+[,}])')
_UP_TO_A_QUOTE = re.compile(rb'"geometry"\s*:\s*\{[^{}]*?"coordinates"\s*:([^"]*+)')
# A fourth may be null: that is how ArcGIS writes a point with no measure.
_NULL_AMONG_THREE = re.compile(rb"\[(?:[^][,]*+,){0,2}\s*null")
_MORE_PAGES = re.compile(rb'"exceededTransferLimit"\s*:\s*true')
_NUMBER_ID = re.compile(rb'"id"\s*:\s*(\d{1,18})\s*[,}]')
_ISO = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d)?T?(?P<time>\d\d:\d\d:\d\d(\.\d{1,3})?)?(?P<zone>Z|[+-]\d\d:\d\d)?"
)


def count_collection(path: Path, found: int) -> int:
    """The features in a file in which GDAL `found` so many. It skips any of a misspelt type."""
    with _mapped(path) as text:
        if sum(1 for _ in _GEOMETRY.finditer(text)) <= found:
            return found

    def size(member: dict[str, object]) -> int:
        return len(rows) if isinstance(rows := member.get("features"), list) else 1

    try:  # Each object becomes a number as it is parsed, so only the text is held.
        return json.loads(path.read_bytes(), object_hook=size, strict=False)
    except ValueError:  # GDAL allows more than JSON does, such as comments.
        return found


def count_sequence(path: Path) -> int:
    """The records in a file that has one to a line, or one after each separator."""
    with _mapped(path) as text:
        record = rb"\x1e\s*[^\s\x1e]" if text[:1] == b"\x1e" else rb"\S[^\n]*"
        return sum(1 for _ in re.finditer(record, text))


def count_blank(path: Path, count: int) -> int:
    """How many of the `count` features are written with no geometry, or an empty one, at most."""
    with _mapped(path) as text:
        blank, members = (sum(1 for _ in each.finditer(text)) for each in (_BLANK, _MEMBER))
    return blank + max(0, count - members)


def count_not_numbers(path: Path) -> int:
    """The geometries with text or a null for a coordinate. GDAL drops each ring that has one."""

    def spoilt(start: bytes) -> bool:
        has_text = start.count(b"[") > start.count(b"]")
        return has_text or (b"null" in start and bool(_NULL_AMONG_THREE.search(start)))

    with _mapped(path) as text:
        return sum(spoilt(match[1]) for match in _UP_TO_A_QUOTE.finditer(text))


def is_one_page(path: Path) -> bool:
    """Whether an ArcGIS server wrote that it had more rows than it sent."""
    with _mapped(path) as text:
        return bool(_MORE_PAGES.search(text))


def has_number_ids(path: Path, count: int) -> bool:
    """Whether each feature has an `id` of its own. GDAL makes a field only of those in text."""
    with _mapped(path) as text:
        ids = np.fromiter((int(match[1]) for match in _NUMBER_ID.finditer(text)), np.int64)
    return 0 < count == len(ids) == len(np.unique(ids))


def has_false_dates(name: str, schema: pa.Schema) -> bool:
    """Whether GDAL took for dates or times any text that they would not give back.

    It does so with references such as `2021/5/12` and `12:30`, and moves 31 February to March.
    """
    import pyogrio

    if not (fields := [each.name for each in schema if pa.types.is_temporal(each.type)]):
        return False
    options = {"read_geometry": False, "use_pyarrow": True, "DATE_AS_STRING": "YES"}
    forms: dict[str, set[object]] = {field: set() for field in fields}
    with pyogrio.open_arrow(name, columns=fields, **options) as (_, reader):
        for batch in reader:
            for field in fields:
                forms[field].update(map(_iso_form, batch[field].unique().drop_null().to_pylist()))
    return any(None in found or len(found) > 1 for found in forms.values())


def _iso_form(text: str) -> tuple[bool, ...] | None:
    """Which of a day, a time and a zone the text has. None if it is not true ISO 8601."""
    if not (match := _ISO.fullmatch(text)):
        return None
    try:
        (datetime if match["day"] else time).fromisoformat(text)
    except ValueError:
        return None
    return tuple(map(bool, match.group("day", "time", "zone")))


@contextmanager
def _mapped(path: Path) -> Iterator[mmap.mmap]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        yield text
