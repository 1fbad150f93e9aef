"""What three or four bands are, where a file only hints at it and their count would mislead."""

import re
from collections.abc import Sequence

from rasterio.io import DatasetReader

from landtrace.scene.bands import RGB, spelled

_NANOMETRES = {
    "blue": range(450, 515),
    "green": range(515, 590),
    "red": range(620, 690),
    "rededge": range(700, 750),
    "nir": range(760, 950),
}
_WORD = re.compile(r"(?<![a-z])(red[ _-]?edge|infra[ _-]?red|red|green|blue|nir)(?![a-z])", re.I)
_LENGTH = re.compile(r"(\d+(?:\.\d+)?) ?(?:nm|nanomet|[uµ]m|micromet)", re.I)
_MAXAR_GROUPS = {"BAND_B", "BAND_G", "BAND_R", "BAND_N"}


def hinted_descriptions(dataset: DatasetReader, colours: Sequence[str]) -> tuple[str | None, ...]:
    """The bands' descriptions, or plain names where words, wavelengths or an `.IMD` give them."""
    given = dataset.descriptions
    if not 3 <= dataset.count <= 4 + (colours[-1] == "alpha"):
        return given
    hints = [_by_word(text) or _by_wavelength(dataset, n, text) for n, text in enumerate(given, 1)]
    if all(hints[:3]) and len(set(hints[:3])) == 3:
        rest = zip(hints[3:], given[3:], strict=True)
        return (*hints[:3], *(text if hint in (None, *hints[:3]) else hint for hint, text in rest))
    # GDAL copies the sidecar to a file whose bands it reorders, so anything else goes first.
    if dataset.count == 4 and not any(given) and not set(RGB) & set(colours):
        groups = {key.partition(".")[0] for key in dataset.tags(ns="IMD")}
        if {group for group in groups if group.startswith("BAND_")} == _MAXAR_GROUPS:
            return ("blue", "green", "red", "nir")
    return given


def _by_word(description: str | None) -> str | None:
    """The one colour in a name such as `SR_blue` or `Blue-475`."""
    words = {spelled(word) for word in _WORD.findall(description or "")}
    return words.pop() if len(words) == 1 else None


def _by_wavelength(dataset: DatasetReader, number: int, description: str | None) -> str | None:
    written = _LENGTH.search(description or "")
    text = (
        dataset.tags(number, ns="IMAGERY").get("CENTRAL_WAVELENGTH_UM")
        or dataset.tags(number).get("wavelength")
        or (written[1] if written else "")
    )
    if not (match := re.match(r"\d{1,4}(\.\d+)?", text)):
        return None
    length = float(match[0])
    nanometres = round(length * 1000 if length < 10 else length)
    return next((name for name, span in _NANOMETRES.items() if nanometres in span), None)
