"""Fields of times, whose zones GDAL would drop in FlatGeobuf and take for UTC in a GeoPackage."""

import pyarrow as pa

_TYPES = [pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("ms", "us", "ns")]


def time_types(name: str, layer: str | None, schema: pa.Schema) -> dict[str, pa.DataType]:
    """The type that keeps the meaning of each field of times, if GDAL gives them as text.

    A field stays text if only some of it has a zone, or if some is no time: SQLite stores anything.
    """
    import pyogrio

    if not (fitting := {each.name: _TYPES for each in schema if pa.types.is_timestamp(each.type)}):
        return {}
    options = {"read_geometry": False, "use_pyarrow": True, "datetime_as_string": True}
    with pyogrio.open_arrow(name, layer=layer, columns=[*fitting], **options) as (_, reader):
        for batch in reader:
            for field, kinds in fitting.items():
                fitting[field] = [kind for kind in kinds if _holds(kind, batch[field])]
    return {field: next(iter(kinds), pa.string()) for field, kinds in fitting.items()}


def _holds(kind: pa.DataType, texts: pa.Array) -> bool:
    try:
        texts.cast(kind)
    except pa.ArrowInvalid:
        return False
    return True
