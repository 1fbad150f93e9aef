"""A vector layer, read in batches."""

from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely
from rasterio.crs import CRS

from landtrace.jobs.inspection.finding import Finding, Problem, lon_lat_box
from landtrace.jobs.options import Options
from landtrace.scene.features import Features, iter_features, polygon_parts
from landtrace.scene.source import display_name
from landtrace.wording import crs_name

MOST_VALUES = 20


def describe_vector(path: str | Path, options: Options) -> Finding:
    """The layer's geometries, its fields, and the values of those that could be classes."""
    kinds: Counter[str] = Counter()
    values: dict[str, Counter[str] | None] = {}
    corners = np.empty((0, 2))
    polygons = invalid = 0
    for batch in iter_features(path, crs=options.input_crs):
        shapes = batch.geometries[~shapely.is_missing(batch.geometries)]
        kinds += Counter(
            shapely.GeometryType(n).name.lower() for n in shapely.get_type_id(batch.geometries)
        )
        polygons += len(polygon_parts(shapes)[0])
        invalid += int((~shapely.is_valid(shapes)).sum())
        corners = _extremes(np.vstack([corners, shapely.bounds(shapes).reshape(-1, 2)]))
        _count_values(values, batch)
    facts = {
        "features": kinds.total(),
        "geometries": dict(kinds),
        "crs": batch.crs and crs_name(batch.crs),
        "extent_degrees": lon_lat_box(corners, batch.crs),
        "fields": [_field(field, values[field.name]) for field in batch.table.schema],
    }
    found = Finding(display_name(path), "vector", facts)
    if invalid:
        found.notes.append(f"Invalid geometries: {invalid:,}. They are repaired as they are read.")
    _check(found, polygons, batch.crs)
    return found


def _extremes(points: np.ndarray) -> np.ndarray:
    points = points[np.isfinite(points).all(axis=1)]
    return points[np.r_[points.argmin(axis=0), points.argmax(axis=0)]] if len(points) else points


def _count_values(values: dict[str, Counter[str] | None], batch: Features) -> None:
    """Count each field's values, and give up on a field once it has too many."""
    for name, column in zip(batch.table.column_names, batch.table.columns, strict=True):
        if (counts := values.setdefault(name, Counter())) is not None:
            counts.update(str(value)[:60] for value in column.to_pylist() if value is not None)
            values[name] = counts if len(counts) <= MOST_VALUES else None


def _field(field: pa.Field, counts: Counter[str] | None) -> dict[str, object]:
    return {"name": field.name, "type": str(field.type), "values": dict(counts or {}) or None}


def _check(found: Finding, polygons: int, crs: CRS | None) -> None:
    if not polygons:
        found.problems.append(Problem("train", "It holds no polygons. Draw the labels as areas."))
    elif crs is None:
        found.notes.append("It has no CRS. Give one with --input-crs.")
    elif found.facts["extent_degrees"] is None:
        message = (
            f"Its coordinates are off the Earth in {crs_name(crs)}. Save it with its real CRS."
        )
        found.problems.append(Problem("every job", message))
