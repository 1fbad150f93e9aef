"""Fields of times, whose zones GDAL would drop in FlatGeobuf and take for UTC in a GeoPackage."""

import pyarrow as pa

_ENDS_IN_ZONE = r"(Z|[+-]\d\d:\d\d)$"


def time_types(name: str, layer: str | None, schema: pa.Schema) -> dict[str, pa.DataType]:
    """The type that keeps the meaning of each field of times, if GDAL gives them as text.

    A field in which only some have a zone stays text.
    """
    import pyarrow.compute as pc
    import pyogrio

    if not (fields := [each.name for each in schema if pa.types.is_timestamp(each.type)]):
        return {}
    zoned: dict[str, set[bool]] = {field: set() for field in fields}
    options = {"read_geometry": False, "use_pyarrow": True, "datetime_as_string": True}
    with pyogrio.open_arrow(name, layer=layer, columns=fields, **options) as (_, reader):
        for batch in reader:
            for field in fields:
                found = pc.match_substring_regex(batch[field].drop_null(), _ENDS_IN_ZONE)
                zoned[field].update(found.unique().to_pylist())
    return {
        field: pa.string() if len(kinds) > 1 else pa.timestamp("ms", "UTC" if any(kinds) else None)
        for field, kinds in zoned.items()
    }
