"""The names and colours that a user gave to classes, in a QGIS style or beside a raster."""

import re
from pathlib import Path
from xml.etree import ElementTree

from landtrace.errors import InputError
from landtrace.scene.ogr_names import ogr_name
from landtrace.scene.palettes import Look, hex_color

# How GDAL's attribute tables mark their columns.
_NAME, _VALUE, _RED, _GREEN, _BLUE = "2", "5", "6", "7", "8"


def parse_color(value: object) -> str | None:
    """`#rrggbb` from that, `#rgb` or `red,green,blue[,...]`; None from anything else."""
    text = str(value).strip().lower()
    if re.fullmatch("#[0-9a-f]{6}([0-9a-f]{2})?", text):
        return text[:7]
    if re.fullmatch("#[0-9a-f]{3}", text):
        return "#" + "".join(2 * digit for digit in text[1:])
    parts = re.match(r"(\d{1,3}), ?(\d{1,3}), ?(\d{1,3})\b", text)
    if parts and max(map(int, parts.groups())) < 256:
        return hex_color(*map(int, parts.groups()))
    return None


def raster_looks(path: str) -> dict[int, Look]:
    """Looks by pixel value, from the `.qml` and `.aux.xml` files beside a raster."""
    looks: dict[int, Look] = {}
    if (sidecar := _parse(Path(f"{path}.aux.xml"))) is not None:
        for code, category in enumerate(sidecar.iterfind("PAMRasterBand/CategoryNames/Category")):
            if category.text and category.text.strip():
                looks[code] = Look(name=category.text.strip())
        for table in sidecar.iterfind("PAMRasterBand/GDALRasterAttributeTable"):
            looks.update(_table_looks(table))
    if (style := _parse(Path(path).with_suffix(".qml"))) is not None:
        for entry in style.iter("paletteEntry"):
            if (value := entry.get("value", "")).isdecimal():
                look = Look(name=entry.get("label"), color=parse_color(entry.get("color")))
                looks[int(value)] = look.over(looks.get(int(value), Look()))
    return looks


def vector_looks(path: str, field: str) -> dict[str, Look]:
    """Looks by the text of a value, from a layer's QGIS style that is categorised on `field`."""
    style = _parse(Path(path).with_suffix(".qml"))
    if style is None and path.lower().endswith(".gpkg"):
        style = _stored_style(path)
    renderer = None if style is None else style.find("renderer-v2")
    if renderer is None or renderer.get("attr", "").strip('"') != field:
        return {}
    colors = {
        symbol.get("name"): parse_color(option.get("value") or option.get("v"))
        for symbol in renderer.iterfind("symbols/symbol")
        for option in symbol.iter()
        if "color" in (option.get("name"), option.get("k"))
    }
    return {
        each.get("value", ""): Look(name=each.get("label"), color=colors.get(each.get("symbol")))
        for each in renderer.iterfind("categories/category")
    }


def _table_looks(table: ElementTree.Element) -> dict[int, Look]:
    usages = [column.findtext("Usage") for column in table.iterfind("FieldDefn")]
    looks = {}
    for position, row in enumerate(table.iterfind("Row")):
        cells = dict(zip(usages, (cell.text or "" for cell in row), strict=False))
        color = parse_color(",".join(cells.get(part, "") for part in (_RED, _GREEN, _BLUE)))
        if (value := cells.get(_VALUE, str(position))).isdecimal():
            looks[int(value)] = Look(name=cells.get(_NAME) or None, color=color)
    return looks


def _stored_style(path: str) -> ElementTree.Element | None:
    """The default style that QGIS keeps inside a GeoPackage."""
    import pyogrio

    with ogr_name(path) as name:
        if "layer_styles" not in pyogrio.list_layers(name)[:, 0]:
            return None
        _, table = pyogrio.read_arrow(name, "layer_styles", columns=["styleQML", "useAsDefault"])
    rows = sorted(table.to_pylist(), key=lambda row: not row.get("useAsDefault"))
    texts = [row["styleQML"] for row in rows if row.get("styleQML")]
    return _parse_text(texts[0], path) if texts else None


def _parse(path: Path) -> ElementTree.Element | None:
    is_file = not str(path).startswith(("http:", "https:")) and path.is_file()
    return _parse_text(path.read_bytes(), path) if is_file else None


def _parse_text(text: str | bytes, path: str | Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InputError(
            f"{path}: the style is damaged ({error}). Save the style again, or remove it."
        ) from None
