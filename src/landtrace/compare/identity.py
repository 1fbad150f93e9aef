"""The ids of a user's layer: which field holds them, and new ones that collide with none."""

from collections.abc import Callable, Iterator
from itertools import count

import pyarrow as pa

from landtrace.errors import InputError
from landtrace.scene.vector_file import VectorInfo

Id = int | float | str


def find_id_field(info: VectorInfo, given: str | None) -> str | None:
    """The field of ids: the one given, else one named `id`, else the format's own row id."""
    # An earlier update of a GeoPackage kept its `fid` as a field, beside new row numbers.
    wanted = ["id", "fid"] if info.fid_column == "fid_1" else ["id"]
    named = (name for each in wanted for name in info.fields if name.casefold() == each)
    return given or next(named, info.fid_column)


def read_ids(column: pa.ChunkedArray, field: str, source: str, first_row: int) -> list[Id]:
    """A batch's ids as Python values. Refuses those that are missing or of a type that is no id."""
    kind = _value_type(column.type)
    ids = column.to_pylist()
    for row, value in enumerate(ids, first_row + 1):
        if value is None or value != value or not str(value).strip():
            raise InputError(
                f"{source}: the id field {field!r} is missing a value in row {row}. "
                "Give every row an id, name another field with --id-field, or delete the field "
                "to have the rows numbered."
            )
    if not (_is_text(kind) or _is_number(kind)):
        raise InputError(
            f"{source}: the id field {field!r} is of type {kind}. "
            "Name a field of numbers or text with --id-field."
        )
    if pa.types.is_decimal(kind) or kind == pa.uint64():
        return [
            int(value) if abs(value) < 2**63 and value % 1 == 0 else str(value) for value in ids
        ]
    return ids


def fresh_ids(kind: pa.DataType, highest: float, taken: Callable[[Id], object]) -> Iterator[Id]:
    """Ids of a field's type that are not taken: above the highest while the type holds them."""
    kind = _value_type(kind)
    if _is_text(kind):
        yield from (name for number in count(1) if not taken(name := f"new-{number}"))
    limit = _largest_whole(kind)
    start = max(int(min(highest, limit)), 0)
    yield from range(start + 1, limit + 1)
    yield from (number for number in range(1, start) if not taken(number))
    raise InputError(
        f"The id field's type, {kind}, has no values left for the new buildings. "
        "Save it as a 64-bit integer, or name another field with --id-field."
    )


def _largest_whole(kind: pa.DataType) -> int:
    if pa.types.is_integer(kind):
        return 2 ** min(kind.bit_width - pa.types.is_signed_integer(kind), 63) - 1
    if pa.types.is_decimal(kind):
        return min(10 ** (kind.precision - kind.scale), 2**63) - 1
    return 2**24 if kind == pa.float32() else 2**53


def _value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.null())


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
