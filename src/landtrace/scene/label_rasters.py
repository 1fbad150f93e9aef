"""Labels kept as rasters: of codes, with or without a palette, or of colours."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from landtrace.errors import InputError
from landtrace.scene.classes import LandClass
from landtrace.scene.grid import Grid
from landtrace.scene.handles import with_dataset
from landtrace.scene.header import Header
from landtrace.scene.label_styles import raster_looks
from landtrace.scene.layer import Layer, Patch
from landtrace.scene.location import Location
from landtrace.scene.pairing import laid_over
from landtrace.scene.palettes import BLACK, GID_CLASSES, ISPRS_CLASSES, Look, hex_color
from landtrace.scene.sheet import Sheet
from landtrace.scene.source import Declared, Raster, open_raster


@dataclass(frozen=True, eq=False)
class RasterKeys:
    """A layer of one whole number for each pixel: its code, or its colour as 0xRRGGBB.

    `palette` is that of a benchmark, whose colours are corners of the RGB cube.
    """

    raster: Raster
    placed: Layer
    looks: dict[int, Look]
    palette: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        """What to call the labels in a message."""
        return self.raster.name

    @property
    def grid(self) -> Grid:
        """The labels' own pixels."""
        return self.placed.grid

    @property
    def paths(self) -> list[str]:
        """The files behind the layer."""
        return self.raster.paths

    @property
    def fingerprint(self) -> str:
        """Text that changes when the files do."""
        return self.placed.fingerprint

    def footprints(self) -> list[Grid]:
        """Where there may be labels."""
        return self.placed.footprints()

    def look(self, key: int) -> Look:
        """What the file says of a key."""
        if self.raster.count == 3:
            return Look(color=f"#{key:06x}")
        entry = (self.raster.colormap or {}).get(key)
        own = Look(key, self.raster.tags.get(f"CLASS_{key}"), entry and hex_color(*entry[:3]))
        look = self.looks.get(key, Look())
        # QGIS labels each value with itself until it is given a name.
        return (replace(look, name=None) if look.name == str(key) else look).over(own)

    @property
    def listed(self) -> list[LandClass]:
        """The classes that one of landtrace's own maps lists, whether or not it shows them."""
        codes = (tag.removeprefix("CLASS_") for tag in self.raster.tags if tag.startswith("CLASS_"))
        looks = {int(code): self.look(int(code)) for code in codes if code.isdecimal()}
        return [
            LandClass(code, each.name or "", each.color or BLACK) for code, each in looks.items()
        ]

    def read(self, grid: Grid) -> Patch:
        """The keys on any grid."""
        values, valid = self.placed.read(grid)
        if values.dtype.kind == "f":
            if (values != np.rint(values)).any():
                raise InputError(
                    f"{self.raster.name} holds fractions, and labels are whole numbers. Give a "
                    "raster of class codes, resampled by nearest neighbour if at all."
                )
            values = values.astype(np.int64)
        if self.raster.count == 1:
            return Patch(values, valid)
        if self.palette:  # Some published labels are a few levels off their palette.
            values = (values > 127) * np.uint8(255)
        red, green, blue = (values[..., band].astype(np.int32) for band in range(3))
        keys = red << 16 | green << 8 | blue
        if self.palette:
            valid &= np.isin(keys, self.palette, kind="sort")
        return Patch(keys[..., None], valid)

    def over(self, grid: Grid, same_size: bool = False) -> RasterKeys:
        """These labels over an image, whose size they must have unless both are placed.

        With `same_size`, a world file without a CRS does not count as placed.
        """
        own = self.raster.grid
        placed = own.georeferenced and grid.georeferenced
        by_pixel = own.transform.is_identity or grid.transform.is_identity
        if (by_pixel or (same_size and not placed)) and own.shape != grid.shape:
            raise InputError(
                f"{self.raster.name} is {own.width} x {own.height} pixels, but its image is of "
                f"another size, {grid.width} x {grid.height}. Give a label of the same size."
            )
        return replace(self, placed=laid_over(self.raster, grid))


def open_raster_keys(
    path: Location, task: str, declared: Declared, known: Sequence[LandClass] = ()
) -> RasterKeys:
    """Open a label raster, or a folder of georeferenced ones."""
    raster = open_raster(path, Declared(declared.pixel_size, crs=declared.crs), nearest=True)
    if raster.count != 1 and (raster.count, raster.dtype) != (3, np.uint8):
        raise InputError(
            f"{raster.name} has {raster.count} bands of {raster.dtype}. Give labels as one band "
            "of class codes, or as 8-bit RGB colours."
        )
    _check_one_palette(raster.sheets)
    if task != "landcover":
        raster = Raster(raster.name, [_with_background(sheet) for sheet in raster.sheets])
    published = [each for each in (ISPRS_CLASSES, GID_CLASSES) if known and {*known} <= {*each}]
    palette = tuple(int(each.color[1:], 16) for classes in published for each in classes)
    header = raster.sheets[0].header
    if task == "landcover" and not palette and _is_jpeg(header):
        raise InputError(
            f"{header.name} is compressed as JPEG, which invents values between classes. Give "
            "land-cover labels saved without loss, as GeoTIFF (deflate or LZW) or PNG."
        )
    return RasterKeys(raster, raster, raster_looks(header.name), palette)


def _check_one_palette(sheets: Sequence[Sheet]) -> None:
    """Refuse sheets that give one colour different codes, since they are read as one file."""
    first: dict[tuple[int, ...], tuple[int, str]] = {}
    for header in (sheet.header for sheet in sheets):
        palette = header.colormap or {}
        uses = Counter(palette.values())  # Spare entries repeat one colour.
        for code, colour in palette.items():
            if uses[colour] > 1 or code in header.nodata:
                continue
            known, name = first.setdefault(colour, (code, header.name))
            if known != code:
                raise InputError(
                    f"{hex_color(*colour[:3])} is {known} in {name} and {code} in {header.name}. "
                    "Give all sheets one palette, or save them as RGB: gdal_translate -expand rgb."
                )


def _is_jpeg(header: Header) -> bool:
    if not header.name.lower().endswith((".tif", ".tiff")):
        return header.name.lower().endswith((".jpg", ".jpeg"))
    structure = with_dataset(header.location, lambda file: file.tags(ns="IMAGE_STRUCTURE"))
    return "JPEG" in structure.get("COMPRESSION", "")


def _with_background(sheet: Sheet) -> Sheet:
    """In a mask, 0 is background even where it is declared as nodata or was never written."""
    header = sheet.header
    if header.nodata[0] not in (0, None):
        return sheet
    is_tiff = header.name.lower().endswith((".tif", ".tiff"))
    storage = replace(header.storage, filled=None) if is_tiff else header.storage
    nodata = (None,) * len(header.nodata)
    return replace(sheet, header=replace(header, nodata=nodata, storage=storage))
