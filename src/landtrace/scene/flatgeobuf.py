"""What GDAL passes over or changes in FlatGeobuf without a word."""

from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from landtrace.scene.ogr_names import ogr_name

_ENDS_IN_ZONE = r"(Z|[+-]\d\d:\d\d)$"


def has_last_row(path: Path, count: int) -> bool:
    """Whether the last of the `count` rows that the header promises is there."""
    import pyogrio

    with ogr_name(path) as name, suppress(pyogrio.errors.DataLayerError, ValueError):
        options = {"skip_features": count - 1, "columns": [], "return_fids": True}
        return len(pyogrio.raw.read(name, **options)[1]) == 1
    return False


def time_types(name: str, schema: pa.Schema) -> dict[str, pa.DataType]:
    """The type that keeps the meaning of each field of times. GDAL would drop their zones.

    A field in which only some have a zone is text.
    """
    import pyarrow.compute as pc
    import pyogrio

    if not (fields := [each.name for each in schema if pa.types.is_timestamp(each.type)]):
        return {}
    zoned: dict[str, set[bool]] = {field: set() for field in fields}
    options = {"read_geometry": False, "use_pyarrow": True, "datetime_as_string": True}
    with pyogrio.open_arrow(name, columns=fields, **options) as (_, reader):
        for batch in reader:
            for field in fields:
                found = pc.match_substring_regex(batch[field].drop_null(), _ENDS_IN_ZONE)
                zoned[field].update(found.unique().to_pylist())
    return {
        field: pa.string() if len(kinds) > 1 else pa.timestamp("ms", "UTC" if any(kinds) else None)
        for field, kinds in zoned.items()
    }
