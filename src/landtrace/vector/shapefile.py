"""Shapefiles: names of ten bytes, text of 254, and files of 2 GB."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from landtrace.errors import InputError
from landtrace.vector.formats import later_parts, shapefile_part
from landtrace.vector.ogr import Columns, Written, write_layer
from landtrace.vector.spool import WIDTH, Spool

MAX_NAME_BYTES = 10
MAX_TEXT_BYTES = 254
MAX_FIELDS = 255
MAX_INTEGER_BYTES = 18
MAX_FILE_BYTES = 2**31 - 2**20

# At most this much is stored for a number or a date, and for a shape beyond the size of its WKB.
_NUMBER_BYTES = 32
_SHAPE_HEADER_BYTES = 96


def write_shapefile(path: Path, spool: Spool) -> Written:
    """Write a Shapefile. Rows that would take it past 2 GB go on in `NAME.continued2.shp`."""
    geometry_type = _shape_type(path, spool)
    columns = Columns(spool, _short_names(spool.fields.names), too_large=_too_large(spool))
    longest = _longest_texts(map(columns.convert, spool.batches()))
    notes = []
    if cut := [name for name, size in longest.items() if size > MAX_TEXT_BYTES]:
        notes.append(
            f"{path.name} holds only the first {MAX_TEXT_BYTES} bytes of the text in "
            f"{', '.join(map(repr, cut))}. A GeoPackage would keep it all."
        )
    if times := [repr(item.name) for item in spool.fields if pa.types.is_timestamp(item.type)]:
        notes.append(f"{path.name} has no type for times, so these are text: {', '.join(times)}.")
    if len(spool.fields) > MAX_FIELDS:
        notes.append(f"{path.name} has more than the {MAX_FIELDS} fields that some programs read.")
    schema = _with_widths(columns.schema, longest)
    row_bytes = 1 + sum(_width(item, longest) for item in list(schema)[:-1])
    pieces = _numbered(map(columns.convert, spool.batches()), row_bytes)
    for number, group in itertools.groupby(pieces, key=lambda piece: piece[0]):
        batches = (pa.record_batch(batch.columns, schema=schema) for _, batch in group if batch)
        rows = pa.RecordBatchReader.from_batches(schema, batches)
        options = {"driver": "ESRI Shapefile", "encoding": "UTF-8"}
        said = write_layer(shapefile_part(path, number), spool, rows, geometry_type, **options)
        notes += [note for note in said if not (cut and "truncated" in note)]
    if path.suffix.isupper():  # GDAL writes lower case whatever it is asked
        for file in list(path.parent.iterdir()):
            file.rename(file.with_suffix(file.suffix.upper()))
    if parts := later_parts(path):
        names = ", ".join(part.name for part in parts)
        notes.append(f"A Shapefile holds at most 2 GB, so {path.name} goes on in {names}.")
    return columns.report(path, notes)


def _shape_type(path: Path, spool: Spool) -> str:
    kinds = {kind.removeprefix("Multi").removesuffix(" Z") for kind in spool.geometry_types}
    if kinds - {"Polygon"}:
        raise InputError(
            f"{path.name} cannot hold {', '.join(sorted(kinds - {'Polygon'}))} geometries among "
            "polygons. Write a GeoPackage instead."
        )
    return "Polygon Z" if any(kind.endswith(" Z") for kind in spool.geometry_types) else "Polygon"


def _short_names(names: list[str]) -> list[str]:
    """Names that fit and differ in more than case. Those that fit already have first pick."""
    short: dict[int, str] = {}
    taken = set()
    for index, name in sorted(enumerate(names), key=lambda n: len(n[1].encode()) > MAX_NAME_BYTES):
        for ending in itertools.chain([""], (f"_{number}" for number in itertools.count(1))):
            stem = name.encode()[: MAX_NAME_BYTES - len(ending)].decode(errors="ignore").rstrip()
            short[index] = stem.replace(":", "_") + ending
            if short[index].casefold() not in taken:
                break
        taken.add(short[index].casefold())
    return [short[index] for index in range(len(names))]


def _too_large(spool: Spool) -> set[str]:
    """The fields of whole numbers so long that programs would read them rounded, as reals."""
    names = [item.name for item in spool.fields if item.type == pa.int64()]
    texts = pa.schema([(name, pa.string()) for name in names])
    longest = _longest_texts(batch.select(names).cast(texts) for batch in spool.batches())
    return {name for name, size in longest.items() if size > MAX_INTEGER_BYTES}


def _longest_texts(batches: Iterable[pa.RecordBatch]) -> dict[str, int]:
    """The most bytes in any value of each text field."""
    import pyarrow.compute as pc

    longest: dict[str, int] = {}
    for batch in batches:
        for item, column in zip(batch.schema, batch.columns, strict=True):
            kind = item.type.value_type if pa.types.is_dictionary(item.type) else item.type
            if pa.types.is_string(kind) or pa.types.is_large_string(kind):
                size = pc.max(pc.binary_length(column.cast(kind))).as_py() or 1
                longest[item.name] = max(size, longest.get(item.name, 1))
    return longest


def _width(item: pa.Field, longest: dict[str, int]) -> int:
    declared = int((item.metadata or {}).get(WIDTH, 0))
    return min(max(longest.get(item.name, _NUMBER_BYTES), declared), MAX_TEXT_BYTES)


def _with_widths(schema: pa.Schema, longest: dict[str, int]) -> pa.Schema:
    """Text as wide as it needs to be, or else GDAL rewrites the file for each longer value."""
    return pa.schema(
        item.with_metadata({WIDTH: str(_width(item, longest))}) if item.name in longest else item
        for item in schema
    )


def _numbered(
    batches: Iterable[pa.RecordBatch], row_bytes: int
) -> Iterator[tuple[int, pa.RecordBatch | None]]:
    """The rows, each run with the number of the file that it goes to."""
    import pyarrow.compute as pc

    number, used = 1, 0
    yield number, None  # An empty layer still gets a file
    for batch in batches:
        shapes = pc.binary_length(batch.columns[-1]).fill_null(0).to_numpy() + _SHAPE_HEADER_BYTES
        sizes = np.maximum(shapes.astype(np.int64), row_bytes)
        while len(batch):
            fitting = np.searchsorted(used + np.cumsum(sizes), MAX_FILE_BYTES, side="right")
            if count := max(int(fitting), int(used == 0)):
                yield number, batch[:count]
            used += int(sizes[:count].sum())
            batch, sizes = batch[count:], sizes[count:]
            if len(batch):
                number, used = number + 1, 0
