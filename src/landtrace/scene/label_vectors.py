"""Labels drawn as polygons."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from affine import Affine
from rasterio.crs import CRS

from landtrace.errors import InputError, OutsideAreaError
from landtrace.limits import MAX_CLASSES
from landtrace.scene.features import iter_features, vector_info
from landtrace.scene.grid import Grid
from landtrace.scene.label_styles import parse_color, vector_looks
from landtrace.scene.layer import Patch, digest
from landtrace.scene.legend import MAX_CODE, folded, is_ground, is_land_cover
from landtrace.scene.ogr_reader import code_meanings
from landtrace.scene.palettes import Look
from landtrace.scene.polygons import PolygonReader, Polygons
from landtrace.scene.vector_file import VectorInfo
from landtrace.scene.zipped import layer_files
from landtrace.wording import without_secrets

# Fields that say more about a class, when all its polygons agree on them.
_COMPANIONS = {
    "code": ("code", "class_code", "class_id", "class"),
    "name": ("name", "class_name", "label", "class"),
    "color": ("color", "colour", "class_color"),
}
_OUTSIDE, _INSIDE, _NO_CLASS = 0, 1, 2
# Pixels along the grid that labels get when there is no imagery.
_OWN_GRID_SIDE = 2048


@dataclass(frozen=True, eq=False)
class DrawnKeys:
    """A layer of the key of the polygon over each pixel. With `filled`, the rest is labelled 0."""

    polygons: Polygons
    looks: dict[int, Look]
    sheets: list[Grid]
    filled: bool
    counts: dict[str, int]
    remarks: list[str]

    @property
    def notes(self) -> list[str]:
        """What was found or assumed, in sentences."""
        return drawn_notes([self])

    @property
    def name(self) -> str:
        """What to call the labels in a message."""
        return self.paths[0]

    @property
    def paths(self) -> list[str]:
        """The file behind the layer."""
        return list(self.polygons.paths)

    @property
    def grid(self) -> Grid:
        """The first sheet that the polygons were read for."""
        return self.sheets[0]

    @cached_property
    def fingerprint(self) -> str:
        """Text that changes when the polygons do."""
        return digest(self.polygons.fingerprint, self.looks, self.filled)

    def footprints(self) -> list[Grid]:
        """The sheets that the polygons were read for."""
        return self.sheets

    def look(self, key: int) -> Look:
        """What the layer says of a key."""
        return self.looks[key]

    def read(self, grid: Grid) -> Patch:
        """The keys on any grid."""
        drawn = self.polygons.draw(grid)
        inside = drawn > 0
        drawn[inside] = self.polygons.keys[drawn[inside] - 1]
        return Patch(drawn[..., None], (inside | self.filled) & (drawn != _NO_CLASS))


def open_drawn(
    path: str | Path,
    task: str,
    sheets: Sequence[Grid],
    class_field: str | None,
    crs: CRS | str | None,
) -> DrawnKeys:
    """Read the polygons of a vector file that lie on the sheets."""
    name = without_secrets(str(path))
    info = vector_info(path, [class_field] if class_field else [])
    _check_placeable(name, info, sheets)
    field = None if info.bare else class_field or _usual_field(path, task, info)
    reader = PolygonReader(sheets, crs)
    classes = _Classes(name, field, info.fields)
    for batch in reader.batches(path, info, classes.columns):
        keys = classes.keys(batch.table) if field else np.full(len(batch), _INSIDE)
        if task == "landcover":  # A polygon with no class must not hide the one beneath it.
            batch, keys = batch.take(keys != _NO_CLASS), keys[keys != _NO_CLASS]
        reader.add(batch.geometries, keys)
    polygons = reader.polygons()
    counts = {
        "features": reader.rows,
        "outside the imagery": reader.outside,
        "that are no polygons": reader.without_area,
        "with no class": classes.missing,
        "invalid and repaired": reader.repaired,
    }
    remarks = ["The labels have no CRS: that of the imagery is assumed."] * reader.lacked_crs
    if field and not class_field:
        remarks.append(f"Classes are read from the field {field!r}.")
    looks = {_OUTSIDE: Look(name="background"), _INSIDE: Look(name=task)}
    looks |= classes.looks(_styled_looks(path, info.member, field) if field else {}, task)
    sheets = list(sheets) or [_grid_around(polygons)]
    return DrawnKeys(polygons, looks, sheets, task != "landcover", counts, remarks)


def drawn_notes(layers: Iterable[DrawnKeys]) -> list[str]:
    """What was found in the files of one set of labels, with their counts added up."""
    counts: Counter[str] = Counter()
    remarks: dict[str, None] = {}
    for layer in layers:
        counts.update(layer.counts)
        remarks |= dict.fromkeys(layer.remarks)
    parts = (f"{n:,} {what}" for what, n in counts.items() if n or what == "features")
    return [f"Labels: {'; '.join(parts)}.", *remarks]


def read_area(path: str | Path, sheets: Sequence[Grid], crs: CRS | str | None) -> Polygons:
    """The polygons that mark where labels are complete."""
    name, info = without_secrets(str(path)), vector_info(path)
    _check_placeable(name, info, sheets)
    reader = PolygonReader(sheets, crs)
    for batch in reader.batches(path, info):
        reader.add(batch.geometries, np.ones(len(batch)))
    area = reader.polygons()
    if not len(area):
        raise OutsideAreaError(
            f"{name} has no polygon on the imagery. Give --labelled-area polygons "
            "around the ground that is fully mapped, and check both files' CRS."
        )
    return area


class _Classes:
    """The distinct values of the class field, and what the other fields say of each."""

    def __init__(self, source: str, field: str | None, fields: Sequence[str]) -> None:
        self.source, self.field = source, field
        others = {name.lower(): name for name in fields if name != field}
        self.companions = [
            (part, others[name])
            for part, names in _COMPANIONS.items()
            for name in names
            if name in others
        ]
        self.columns = list({field, *(name for _, name in self.companions)}) if field else []
        self.missing = 0
        self._keys: dict[str, int] = {}
        self._texts: dict[int, str] = {}
        self._meanings: dict[str, str] = {}
        self._said: dict[tuple[str, int], set[str | None]] = {}

    def keys(self, table: pa.Table) -> np.ndarray:
        """The key of each row's class."""
        keys = [self._key(_text(value)) for value in table[self.field].to_pylist()]
        self._meanings |= code_meanings(table.schema.field(self.field))
        self.missing += keys.count(_NO_CLASS)
        for name in {name for _, name in self.companions}:
            for key, text in set(zip(keys, map(_text, table[name].to_pylist()), strict=True)):
                if len(said := self._said.setdefault((name, key), set())) < 2:
                    said.add(text)
        return np.array(keys, np.int32)

    def looks(self, styled: dict[str, Look], task: str) -> dict[int, Look]:
        """The look of each key: from the field itself, the style, and the companion fields."""
        styled = {folded(_text(text) or ""): look for text, look in styled.items()}
        codes = _as_codes(self._texts)
        names = {key: text for key, text in self._texts.items() if key not in codes}
        if task == "landcover" and not codes:
            others = map(_as_codes, self._agreed("code"))
            codes = next((each for each in others if len(each) == len(names)), {})
        named = (each for each in self._agreed("name") if len(_as_codes(each)) < len(each))
        other_names, colors = next(named, {}), next(iter(self._agreed("color")), {})
        looks = {}
        for key, text in self._texts.items():
            style = styled.get(folded(text), Look())
            label = style.name if style.name != text else None
            name = names.get(key) or self._meanings.get(text) or label or other_names.get(key)
            looks[key] = Look(codes.get(key), name, style.color or parse_color(colors.get(key)))
        return looks

    def _key(self, text: str | None) -> int:
        if text is None:
            return _NO_CLASS
        key = self._keys.setdefault(folded(text), _NO_CLASS + 1 + len(self._keys))
        self._texts.setdefault(key, text)
        if len(self._keys) > 4 * MAX_CLASSES:
            raise InputError(
                f"{self.source}: the field {self.field!r} has far more values than the limit of "
                f"{MAX_CLASSES} classes. Name the field that holds the class with --class-field."
            )
        return key

    def _agreed(self, part: str) -> list[dict[int, str]]:
        """The companion fields for this part that have one value for each class."""
        agreed = []
        for name in (name for each, name in self.companions if each == part):
            said = {key: self._said[name, key] - {None} for key in self._texts}
            single = {key: str(*texts) for key, texts in said.items() if len(texts) == 1}
            distinct = part == "color" or len(set(single.values())) == len(single)
            if len(single) == len(said) and distinct:
                agreed.append(single)
        return agreed


def _text(value: object) -> str | None:
    """A field's value as text, with 3.0 as 3; None for a blank."""
    if isinstance(value, float):
        value = None if np.isnan(value) else int(value) if value.is_integer() else value
    return None if value is None else str(value).strip() or None


def _as_codes(texts: dict[int, str]) -> dict[int, int]:
    """Those of the texts that are whole numbers, and not too large for a class raster."""
    numbers = {key: re.fullmatch(r"(-?\d{1,12})(\.0+)?", text) for key, text in texts.items()}
    return {
        key: int(found[1]) for key, found in numbers.items() if found and int(found[1]) <= MAX_CODE
    }


def _styled_looks(path: str | Path, member: int, field: str) -> dict[str, Look]:
    """The looks in the layer's style. That of a zip may be in it or beside it."""
    with layer_files(path) as files:
        looks = vector_looks(str(files[member]), field)
        return looks if looks or files[member] == path else vector_looks(str(path), field)


def _check_placeable(name: str, info: VectorInfo, sheets: Sequence[Grid]) -> None:
    """With no CRS on either, a layer and a picture are both in the picture's own coordinates."""
    if sheets and info.crs is not None and not sheets[0].georeferenced:
        pixels = " GeoJSON always has a CRS: save pixel coordinates as a Shapefile with no .prj."
        raise InputError(
            f"{name} has a CRS, but the imagery has no georeferencing to place it on. Give its CRS "
            "with --input-crs if it has a world file, or give labels as a raster."
            + pixels
            * info.driver.startswith("GeoJSON")
        )


def _usual_field(path: str | Path, task: str, info: VectorInfo) -> str | None:
    """The field in which landtrace's own layers hold the class."""
    usual = "status" if task == "change" else "class"
    if usual in info.fields:
        return usual if task != "buildings" or _holds_land_cover(path, info) else None
    if task == "landcover" and info.count:
        raise InputError(
            f"{without_secrets(str(path))}: it is not clear which field holds the class. "
            f"Name it with --class-field; the fields are: {', '.join(info.fields) or 'none'}."
        )
    return None


def _holds_land_cover(path: str | Path, info: VectorInfo) -> bool:
    """Whether its first rows have kinds of ground in `class`, where footprints may have uses."""
    columns = [name for name in ("class", "name") if name in info.fields]
    with closing(iter_features(path, columns=columns, info=info)) as batches:
        table = next(batches).table
    names = table[columns[-1] if pa.types.is_integer(table["class"].type) else "class"]
    texts = [str(name) for name in names.unique().drop_null().to_pylist()]
    # One tile of land cover may hold no building at all.
    ground = (is_ground(folded(text)) for text in texts)
    return is_land_cover(texts) or (not names.null_count and all(ground))


def _grid_around(polygons: Polygons) -> Grid:
    left, bottom, right, top = polygons.extent if len(polygons) else (0, 0, 1, 1)
    step = max(right - left, top - bottom) / _OWN_GRID_SIDE
    width, height = (max(1, round(span / step)) for span in (right - left, top - bottom))
    return Grid(Affine(step, 0, left, 0, -step, top), width, height, polygons.crs)
