"""Vector layers in any format, read whole or in batches as shapely arrays and Arrow tables."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely
from rasterio.crs import CRS
from rasterio.errors import CRSError

from landtrace.errors import InputError
from landtrace.scene import ogr_reader, parquet_reader
from landtrace.scene.crs import parse_crs, same_crs, transform_points
from landtrace.scene.grid import Grid
from landtrace.scene.vector_file import OGR_SUFFIXES, Bounds, VectorInfo, suffix
from landtrace.scene.zipped import layer_files
from landtrace.wording import without_secrets

BATCH_SIZE = 16_384
PARQUET_SUFFIXES = (".parquet", ".geoparquet")
VECTOR_SUFFIXES = (*PARQUET_SUFFIXES, *OGR_SUFFIXES, ".zip")


@dataclass(frozen=True)
class Features:
    """Geometries (None where a row has none), their attributes, and their CRS."""

    geometries: np.ndarray
    table: pa.Table
    crs: CRS | None

    def __len__(self) -> int:
        return len(self.geometries)

    def take(self, rows: np.ndarray) -> Features:
        """The rows picked by an array of indices or a boolean mask."""
        rows = np.arange(len(self))[rows]
        table = self.table.take(rows) if self.table.num_columns else self.table
        return Features(self.geometries[rows], table, self.crs)

    def mirrored(self) -> Features:
        """The same rows with the sign of y changed."""
        flipped = shapely.transform(
            self.geometries, lambda x, y, *z: (x, -y, *z), include_z=None, interleaved=False
        )
        return replace(self, geometries=flipped)

    def to_crs(self, crs: CRS | None) -> Features:
        """The same rows in another CRS; unchanged when either CRS is unknown."""
        if crs is None or self.crs is None:
            return self
        return replace(self, geometries=reproject(self.geometries, self.crs, crs), crs=crs)


def is_vector(path: str | Path) -> bool:
    """Whether the name is that of a vector format."""
    return suffix(path) in VECTOR_SUFFIXES


def vector_info(path: str | Path, columns: Sequence[str] = ()) -> VectorInfo:
    """Describe a file's one polygon layer, and check that it has the `columns`, or is bare."""
    if "://" not in str(path) and not Path(path).exists():
        raise InputError(f"{path}: no such file. Check the path.")
    with layer_files(path) as files, _reading(path):
        info = (
            parquet_reader.describe(path)
            if _is_parquet(path)
            else ogr_reader.describe(without_secrets(str(path)), files, columns)
        )
    for column in () if info.bare else columns:
        if column not in info.fields and column != info.fid_column:
            raise InputError(
                f"{without_secrets(str(path))} has no field {column!r}. "
                f"Name one of its fields: {', '.join(info.fields) or 'it has none'}."
            )
    return info


def iter_features(
    path: str | Path,
    *,
    columns: Sequence[str] | None = None,
    bounds: Bounds | None = None,
    crs: CRS | str | None = None,
    keep_fid: bool = False,
    info: VectorInfo | None = None,
) -> Generator[Features]:
    """Read a layer in file order, in batches; there is always one, even if it is empty.

    `columns` picks fields (None: all). `bounds`, in the layer's CRS, keeps the rows that may touch
    it. `crs` stands in for one that the file lacks. `keep_fid` adds the row id of formats that name
    one, such as a GeoPackage's `fid`. `info` spares describing the file again, which for GeoJSON
    reads all of it. Geometries are as stored, but curves become segments.
    """
    info = info or vector_info(path, columns or ())
    names = list(info.fields if columns is None else columns)
    if keep_fid and info.fid_column and info.fid_column not in names:
        names.insert(0, info.fid_column)
    with layer_files(path) as files, _reading(path):
        layer_crs = info.crs or (parse_crs(crs) if crs else None)
        reader = parquet_reader if _is_parquet(path) else ogr_reader
        for geometries, table in reader.batches(
            files[info.member], info, names, bounds, BATCH_SIZE
        ):
            yield Features(geometries, table, layer_crs)


def read_features(
    path: str | Path,
    *,
    columns: Sequence[str] | None = None,
    bounds: Bounds | None = None,
    keep_fid: bool = False,
) -> Features:
    """Read a whole layer. The options are those of `iter_features`."""
    batches = iter_features(path, columns=columns, bounds=bounds, keep_fid=keep_fid)
    return concatenate(list(batches))


def concatenate(batches: Sequence[Features]) -> Features:
    """Join one or more batches that have the same fields and CRS."""
    return Features(
        np.concatenate([batch.geometries for batch in batches]),
        pa.concat_tables([batch.table for batch in batches]),
        batches[0].crs,
    )


def is_mirrored(path: str | Path, picture: Grid, info: VectorInfo | None = None) -> bool:
    """Whether a layer on a plain picture counts its rows as negative, as QGIS does."""
    if picture.georeferenced or picture.bounds[:2] != (0, 0) or picture.transform.e < 0:
        return False
    with closing(iter_features(path, columns=(), info=info)) as batches:
        rows = shapely.get_coordinates(next(batches).geometries)[:, 1]
    return bool(np.sum(rows < 0) > np.sum(rows > 0))


def reproject(geometries: np.ndarray, source: CRS | None, target: CRS | None) -> np.ndarray:
    """Geometries in another CRS, in two dimensions. Points it cannot hold become infinite."""
    if source is None or target is None or same_crs(source, target):
        return geometries
    return shapely.transform(geometries, lambda points: transform_points(points, source, target))


def repair(geometries: np.ndarray) -> np.ndarray:
    """Valid flat polygons or multipolygons, row for row; None for a row that has no area."""
    repaired = shapely.force_2d(geometries)
    repaired[~np.isfinite(shapely.bounds(repaired)).all(axis=1)] = None
    broken = ~shapely.is_valid(repaired)
    repaired[broken] = shapely.make_valid(
        repaired[broken], method="structure", keep_collapsed=False
    )
    broken[broken] = ~shapely.is_valid(repaired[broken])
    repaired[broken] = shapely.make_valid(repaired[broken])  # Slower, but it never fails.
    mixed = shapely.get_type_id(repaired) == shapely.GeometryType.GEOMETRYCOLLECTION
    for row in np.flatnonzero(mixed):
        repaired[row] = shapely.union_all(polygon_parts(repaired[row : row + 1])[0])
    repaired[~(shapely.area(repaired) > 0)] = None
    return repaired


def polygon_parts(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every single polygon among the geometries, and the row that each came from."""
    parts, rows = geometries, np.arange(len(geometries))
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts, parents = shapely.get_parts(parts, return_index=True)
        rows = rows[parents]
    kept = (shapely.get_type_id(parts) == shapely.GeometryType.POLYGON) & ~shapely.is_empty(parts)
    return parts[kept], rows[kept]


def _is_parquet(path: str | Path) -> bool:
    return suffix(path) in PARQUET_SUFFIXES


@contextmanager
def _reading(path: str | Path) -> Iterator[None]:
    """Turn the readers' many errors into one message, without any credentials in the path."""
    try:
        yield
    except InputError:
        raise
    except (RuntimeError, OSError, ValueError, KeyError, CRSError, pa.ArrowException) as error:
        name = without_secrets(str(path))
        cause = str(error).replace(str(path), name).split(";")[0].rstrip(". ")
        raise InputError(
            f"{name} cannot be read as a vector layer ({cause}). "
            "Export it again as a GeoPackage or as UTF-8 GeoJSON."
        ) from None
