"""What a raster file says of itself, checked once so that reading can trust it."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.enums import MaskFlags
from rasterio.io import DatasetReader

from landtrace import limits
from landtrace.errors import InputError
from landtrace.scene.band_hints import hinted_descriptions
from landtrace.scene.crs import on_earth, parse_crs
from landtrace.scene.declared import Declared
from landtrace.scene.gdal_log import guard_secrets
from landtrace.scene.grid import Grid
from landtrace.scene.handles import with_dataset
from landtrace.scene.layer import digest
from landtrace.scene.location import (
    Location,
    display_name,
    is_remote,
    local_stamp,
    locate,
)
from landtrace.scene.prj import find_prj, read_prj
from landtrace.scene.storage import Storage, check_complete, describe_storage
from landtrace.scene.versions import files_behind, version
from landtrace.scene.web import remote_stamp


@dataclass(frozen=True)
class Header:
    """One file's facts. Tuples have an item for each band; `stamp` changes when the file does."""

    location: str = field(repr=False)
    name: str
    files: tuple[str, ...]
    remote: bool
    stamp: str
    grid: Grid
    dtype: np.dtype
    colours: tuple[str, ...]
    descriptions: tuple[str | None, ...]
    nodata: tuple[float | None, ...]
    has_mask: bool
    white_is_zero: bool
    units: str | None
    scale: float
    offset: float
    colormap: dict[int, tuple[int, int, int, int]] | None
    tags: dict[str, str]
    storage: Storage


def read_header(path: Location, declared: Declared) -> Header:
    """Open a raster file or URL, and refuse it if it is damaged, unplaceable or too large."""
    location = locate(path)
    served = remote_stamp(location)
    return with_dataset(location, lambda dataset: _describe(dataset, location, declared, served))


def check_size(name: str, grid: Grid) -> None:
    """Refuse a grid with more pixels than the stated limit."""
    if grid.width * grid.height > limits.MAX_PIXELS or max(grid.shape) >= 2**31:
        raise InputError(
            f"{name} spans {grid.width:,} x {grid.height:,} pixels, and the limit is "
            f"{limits.MAX_PIXELS:.0e}. Check its size and georeferencing, or split it into regions."
        )


def _describe(
    dataset: DatasetReader, location: str, declared: Declared, served: tuple[str | None, ...] | None
) -> Header:
    name = display_name(location)
    _check_bands(dataset, name)
    check_size(name, Grid(Affine.identity(), dataset.width, dataset.height))
    check_complete(dataset, name)
    colours = tuple(colour.name for colour in dataset.colorinterp)
    flags = dataset.mask_flag_enums[0]
    prj = None if dataset.crs or declared.pixel_size else find_prj(dataset.files)
    behind = [*files_behind(dataset), *map(str, filter(None, [prj]))] or [location]
    for url in filter(is_remote, behind):
        guard_secrets(url)
    files = tuple(map(display_name, behind))
    nodata = dataset.nodatavals if declared.nodata is None else (declared.nodata,) * dataset.count
    return Header(
        location=location,
        name=name,
        files=files,
        remote=any(map(is_remote, files)),
        stamp=digest(name, served if served and any(served[:2]) else version(dataset, behind)),
        grid=_place(dataset, name, declared, prj),
        dtype=np.result_type(*dataset.dtypes),
        colours=colours,
        descriptions=hinted_descriptions(dataset, colours),
        nodata=nodata,
        has_mask=MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags,
        white_is_zero="MINISWHITE" in dataset.tags(ns="IMAGE_STRUCTURE"),
        units=dataset.units[0] or None,
        scale=dataset.scales[0],
        offset=dataset.offsets[0],
        colormap=_colormap(dataset) if colours[0] == "palette" else None,
        tags={**dataset.tags(1), **dataset.tags()},
        storage=describe_storage(dataset, name, raw=bool(served or local_stamp(location))),
    )


def _colormap(dataset: DatasetReader) -> dict[int, tuple[int, int, int, int]] | None:
    try:
        return dataset.colormap(1)
    except ValueError:  # Tagged as a palette, with no table.
        return None


def _check_bands(dataset: DatasetReader, name: str) -> None:
    if not dataset.count:
        inner = display_name(dataset.subdatasets[0]) if dataset.subdatasets else None
        fix = f"Name one of the rasters in it, such as {inner}." if inner else "Give a raster."
        raise InputError(f"{name} has no bands of its own. {fix}")
    if dataset.count > limits.MAX_BANDS:
        raise InputError(
            f"{name} has {dataset.count:,} bands, and the limit is {limits.MAX_BANDS}. "
            "Keep those you need with `gdal_translate -b`."
        )
    if any("complex" in dtype for dtype in dataset.dtypes):
        raise InputError(f"{name} holds complex numbers. Convert it to amplitude first.")


def _place(dataset: DatasetReader, name: str, declared: Declared, prj: Path | None) -> Grid:
    """The file's grid: on the ground if it has both a transform and a CRS."""
    transform = dataset.transform
    wkt = read_prj(prj) if prj else dataset.crs and dataset.crs.wkt
    crs = _shared_crs(wkt) if wkt else None
    if transform.is_identity:
        transform, crs = _from_control_points(dataset, name, declared)
    if not (all(map(math.isfinite, transform)) and transform.determinant):
        raise InputError(
            f"{name} has a transform that gives pixels no size. Georeference it again."
        )
    size = dataset.width, dataset.height
    if transform.is_identity:
        return Grid(transform, *size, None, declared.pixel_size)
    if crs and not on_earth(crs):
        # A site grid. GDAL also gives one when it cannot make sense of a file's CRS.
        trusted = crs.units_factor[0] != "unknown" and not (declared.crs or declared.pixel_size)
        crs = crs if trusted else None
    candidates = [c for c in (crs, declared.crs and parse_crs(declared.crs)) if c]
    for candidate in candidates:
        grid = Grid(transform, *size, candidate)
        if (grid.resolution or 0) > 0:
            return grid
    if candidates:
        raise InputError(
            f"{name} lies off the Earth in its CRS: it starts at {transform.c:.6g}, "
            f"{transform.f:.6g}. Give the right CRS with --input-crs."
        )
    return Grid(transform, *size, None, declared.pixel_size)


@lru_cache(maxsize=64)
def _shared_crs(wkt: str) -> CRS:
    """One object for all the sheets in a CRS, since each takes tens of kilobytes."""
    return CRS.from_wkt(wkt)


def _from_control_points(
    dataset: DatasetReader, name: str, declared: Declared
) -> tuple[Affine, CRS | None]:
    """The transform that fits a file's ground control points to within a pixel."""
    points, crs = dataset.gcps
    if len(points) >= 3:
        pixels = np.array([(point.col, point.row, 1) for point in points])
        world = np.array([(point.x, point.y) for point in points])
        fit, _, rank, _ = np.linalg.lstsq(pixels, world)
        transform = Affine(*fit.T.ravel().tolist())
        pixel = math.sqrt(abs(transform.determinant))
        if rank == 3 and np.abs(pixels @ fit - world).max() < pixel:
            return transform, crs
    if (points or dataset.rpcs) and declared.pixel_size is None:
        kind = "ground control points" if points else "RPC coefficients"
        raise InputError(
            f"{name} is not rectified: it is placed by {kind} that no transform fits. Run "
            f"`gdalwarp {Path(name).name} rectified.tif` first, or give --pixel-size to treat it "
            "as a plain picture."
        )
    return Affine.identity(), None
