"""The user's footprint layer: read for its places and ids, and again to give every row back."""

import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from rasterio.crs import CRS

from landtrace.compare.identity import Id, find_id_field, read_ids
from landtrace.compare.ledger import Ledger
from landtrace.compare.shelf import Shapes, Shelf
from landtrace.errors import InputError
from landtrace.scene.features import (
    BATCH_SIZE,
    Features,
    is_mirrored,
    iter_features,
    repair,
    reproject,
    vector_info,
)
from landtrace.scene.grid import Grid
from landtrace.scene.source import display_name

_POLYGON, _MULTIPOLYGON = shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON
_COLLECTION = shapely.GeometryType.GEOMETRYCOLLECTION


class OldLayer:
    """A layer of footprints. One with no ids gets its row numbers, from 1, in the field `id`."""

    def __init__(self, path: str | Path, id_field: str | None, crs: CRS | None) -> None:
        info = vector_info(path, [id_field] if id_field else [])
        self.name, self.crs = display_name(path), info.crs or crs
        self._own_ids = None if info.bare else find_id_field(info, id_field)
        self._path, self._info = path, info
        self.id_field = self._own_ids or id_field or "id"
        self.id_type: pa.DataType = pa.int64()
        self.count = 0
        self.notes: list[str] = []
        self._multi, self._has_z, self._mirrored = False, False, False

    def file(self, shelf: Shelf, ledger: Ledger, image: str) -> None:
        """Put the footprints on the shelf and their ids in the ledger. Refuses a layer unfit."""
        self._check_placed(shelf.grid, image)
        self._mirrored = is_mirrored(self._path, shelf.grid, self._info)
        corners, kinds = [], set()
        for batch in self._read(columns=list(filter(None, [self._own_ids]))):
            self._enter(batch, ledger)
            polygons = repair(to_pixels(batch.geometries, self.crs, shelf.grid))
            found = np.flatnonzero(shapely.is_geometry(polygons))
            shelf.add(Shapes(found + self.count, polygons[found]))
            corners += [shapely.total_bounds(polygons)] if len(found) else []
            kinds.update(shapely.get_type_id(batch.geometries).tolist())
            self._has_z |= bool(shapely.has_z(batch.geometries).any())
            self.count += len(batch)
        self._multi = _MULTIPOLYGON in kinds and _POLYGON not in kinds
        if self.count and not kinds & {_POLYGON, _MULTIPOLYGON, _COLLECTION}:
            raise InputError(f"{self.name} holds no polygons. Give a layer of building footprints.")
        extent = shapely.envelope(shapely.multipoints(np.reshape(corners, (-1, 2))))
        if self.count and not extent.intersects(shapely.box(0, 0, *shelf.grid.shape[::-1])):
            raise InputError(
                f"{self.name} and {image} do not overlap. Give footprints of the place that the "
                "image shows, and check the CRS of each."
            )

    def updated(self, ledger: Ledger, grid: Grid, fields: list[str]) -> Iterator[Features]:
        """Every row with the ledger's `fields`, then the new rows. There is always one batch."""
        start = 0
        for batch in self._read(keep_fid=self._keeps_fid()):
            ids, outlines, findings = ledger.read(start, start + len(batch))
            table = batch.table if self._own_ids else _with_ids(batch.table, self.id_field, ids)
            redrawn, geometries = shapely.is_geometry(outlines), batch.geometries.copy()
            geometries[redrawn] = self._from_pixels(outlines[redrawn], grid)
            yield Features(geometries, self._joined(table, findings.select(fields)), self.crs)
            start += len(batch)
        for first, last in ledger.runs(self.count, BATCH_SIZE):
            ids, outlines, findings = ledger.read(first, last)
            rows = self._joined(self._blank_rows(table.schema, ids), findings.select(fields))
            yield Features(self._from_pixels(outlines, grid), rows, self.crs)

    def oriented(self, batches: Iterator[Features]) -> Iterator[Features]:
        """Rows taken from the layer's own sign of y to the image's, or back."""
        return map(Features.mirrored, batches) if self._mirrored else batches

    def _read(self, **options: Any) -> Iterator[Features]:
        return self.oriented(iter_features(self._path, info=self._info, **options))

    def _keeps_fid(self) -> bool:
        """Whether the row id is worth a field. Mere row numbers would add one at each update."""
        column = self._info.fid_column
        if column in (None, self._own_ids) or not re.fullmatch(r"fid(_\d+)?", str(column)):
            return column is not None
        rows = count(1)
        batches = self._read(columns=[column])
        return any(fid != next(rows) for each in batches for fid in each.table[0].to_pylist())

    def _check_placed(self, grid: Grid, image: str) -> None:
        if self.crs is None and grid.georeferenced:
            raise InputError(
                f"{self.name} has no CRS, while {image} is georeferenced. Give the layer's CRS, "
                "such as --input-crs EPSG:32633."
            )
        if self.crs is not None and not grid.georeferenced:
            raise InputError(
                f"{self.name} is georeferenced and {image} is not, so they cannot be laid on each "
                "other. Georeference the image, or give --input-crs if only its CRS is missing."
            )

    def _enter(self, batch: Features, ledger: Ledger) -> None:
        ids: list[Id] = list(range(self.count + 1, self.count + len(batch) + 1))
        if self._own_ids:
            column = batch.table[self._own_ids]
            ids, self.id_type = read_ids(column, self._own_ids, self.name, self.count), column.type
        if (duplicate := ledger.enter(ids)) is not None:
            raise InputError(
                f"{self.name}: the id field {self.id_field!r} has a duplicate, {duplicate!r}. "
                "Give each row an id of its own, name another field with --id-field, or delete "
                "the field to have the rows numbered."
            )

    def _from_pixels(self, polygons: np.ndarray, grid: Grid) -> np.ndarray:
        """Traced outlines in the layer's CRS, and of the type that its own rows have."""
        placed = reproject(shapely.transform(polygons, grid.to_world), grid.crs, self.crs)
        placed = shapely.orient_polygons(repair(placed))
        if self._multi:
            single = shapely.get_type_id(placed) == _POLYGON
            placed[single] = shapely.multipolygons(placed[single, None])
        return shapely.force_3d(placed) if self._has_z else placed

    def _blank_rows(self, schema: pa.Schema, ids: list[Id]) -> pa.Table:
        columns = [
            pa.array(ids).cast(each.type)
            if each.name == self.id_field
            else pa.nulls(len(ids), each.type)
            for each in schema
        ]
        return pa.table(columns, schema=_nullable(schema))

    def _joined(self, table: pa.Table, findings: pa.Table) -> pa.Table:
        """The user's fields and ours. Their `status` makes way for ours; our other fields do."""
        theirs = table.column_names
        for place, name in enumerate(theirs):
            if name.casefold() == "status":
                theirs[place] = self._renamed(name, "old_status", theirs, "Your")
        ours = [
            self._renamed(name, f"new_{name}", theirs, "The update's")
            if _has(theirs, name)
            else name
            for name in findings.column_names
        ]
        schema = pa.schema([*_nullable(table.schema), *findings.schema])
        joined = pa.table([*table.columns, *findings.columns], schema=schema)
        return joined.rename_columns(theirs + ours)

    def _renamed(self, name: str, wanted: str, taken: list[str], whose: str) -> str:
        names = (f"{wanted}_{number}" if number > 1 else wanted for number in count(1))
        free = next(each for each in names if not _has(taken, each))
        if (note := f"{whose} field {name!r} is named {free!r} in the result.") not in self.notes:
            self.notes.append(note)
        return free


def to_pixels(geometries: np.ndarray, crs: CRS | None, grid: Grid) -> np.ndarray:
    """Geometries in the columns and rows of a grid."""
    return shapely.transform(geometries, lambda points: grid.to_pixels(points, crs))


def _with_ids(table: pa.Table, field: str, ids: list[Id]) -> pa.Table:
    column = pa.array(ids, pa.int64())
    return table.add_column(0, field, column) if table.num_columns else pa.table({field: column})


def _nullable(schema: pa.Schema) -> pa.Schema:
    return pa.schema([each.with_nullable(True) for each in schema])


def _has(names: list[str], name: str) -> bool:
    return name.casefold() in (each.casefold() for each in names)
