"""Names and values as people read them, in summaries and reports."""

import math
import re
from collections.abc import Mapping
from numbers import Integral, Real
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rasterio.crs import CRS

# `Path` leaves a URL one slash, and people leave a password's /, ? or # unescaped.
_USER_INFO = re.compile(r"(://|(?:https?|ftp):/)(?:[^/\s?#]*|[^/\s:\[]+:(?!\d+[/?])\S*?)@")
_QUERY = re.compile(r"(://[^\s?]*|/vsi\w+|\w(?=\?[\w-]+=))\?[^\s]*?(?=[.,:;)'\"]*(?:\s|$))")
_UNITS = {"_m2": " (m²)", "_m": " (m)", "_px": " (px)", "_s": " (s)", "_degrees": " (degrees)"}
_ACRONYMS = {"iou": "IoU", "miou": "mIoU", "ndsm": "nDSM"} | {
    word: word.upper() for word in ("aoi", "crs", "dsm", "dtm", "f1", "int8", "oa")
}


def without_secrets(text: str) -> str:
    """Text in which no URL keeps its user, password or query, where signatures are."""
    return _QUERY.sub(r"\1", _USER_INFO.sub(r"\1", text))


def label(name: str) -> str:
    """A field's name as a heading: `area_m2` is "Area (m²)". A heading stays as it is."""
    if not (name.isidentifier() and name.islower()):
        return name
    suffix = next((suffix for suffix in _UNITS if name.endswith(suffix)), "")
    first, *rest = name.removesuffix(suffix).split("_")
    words = [_ACRONYMS.get(first, first.capitalize()), *(_ACRONYMS.get(w, w) for w in rest)]
    return " ".join(words) + _UNITS.get(suffix, "")


def shown(value: object) -> str:
    """Any value on one line: numbers rounded, collections joined, URLs without secrets."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        return _number(float(value))
    if isinstance(value, Mapping):
        return ", ".join(
            f"{key}: {_nested(item)}" for key, item in value.items() if item is not None
        )
    if isinstance(value, list | tuple):
        return ", ".join(map(shown, value))
    return "none" if value is None else without_secrets(str(value))


def area(square_metres: float) -> str:
    """An area in the unit that suits its size."""
    if square_metres >= 1e6:
        return f"{square_metres / 1e6:,.2f} km²"
    return f"{square_metres:,.0f} m²"


def crs_name(crs: CRS) -> str:
    """A CRS's name, with its code if it states one."""
    wkt = crs.to_wkt()
    code = re.search(r'(?:AUTHORITY|ID)\["(\w+)","?(\d+)"?\]\]$', wkt)
    return wkt.split('"')[1] + (f" ({code[1]}:{code[2]})" if code else "")


def _nested(value: object) -> str:
    return f"({shown(value)})" if isinstance(value, Mapping | list | tuple) else shown(value)


def _number(value: float) -> str:
    if math.isnan(value):
        return "undefined"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"
