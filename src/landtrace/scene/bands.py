"""Names of bands: what a file's tags mean, and which bands a model needs."""

import re
from collections.abc import Sequence
from functools import lru_cache

from landtrace.errors import InputError

ALPHA = "alpha"
RGB = ("red", "green", "blue")

_SPELLINGS = {
    "red": ("r",),
    "green": ("g",),
    "blue": ("b",),
    "nir": ("n", "ir", "nir1", "infrared", "nearinfrared", "nearir"),
    "pan": ("gray", "grey", "panchromatic"),
    "rededge": (),
    ALPHA: ("a", "mask"),
}
_KNOWN = {other: name for name, others in _SPELLINGS.items() for other in (name, *others)}
_BY_COUNT = {1: ("pan",), 3: RGB, 4: (*RGB, "nir")}


def parse_bands(value: Sequence[str] | str) -> tuple[str, ...]:
    """Band names in their usual spelling, from `red,green,blue` or a sequence."""
    names = tuple(map(spelled, value.split(",") if isinstance(value, str) else value))
    if not names or not all(names) or len(set(names)) < len(names):
        raise InputError(
            f"--bands is {value!r}. Name each of the file's bands once, in order, "
            "such as red,green,blue,nir."
        )
    return names


@lru_cache(maxsize=4)  # The tiles of a batch are alike.
def name_bands(colours: tuple[str, ...], descriptions: tuple[str | None, ...]) -> tuple[str, ...]:
    """Name the bands of a file by their descriptions, else colour tags, else their count."""
    described = [_described(text) for text in descriptions]
    tagged = ["" if tag in ("gray", "undefined", "palette") else spelled(tag) for tag in colours]
    # GDAL tags any three or four bytes as RGB(A), so descriptions that say otherwise win.
    pairs = list(zip(described, tagged, strict=True))
    overruled = any(text in _SPELLINGS and tag not in (text, "", ALPHA) for text, tag in pairs)
    names = [
        text if text in _SPELLINGS or (overruled and tag != ALPHA) else tag or text
        for text, tag in pairs
    ]
    usual = _BY_COUNT.get(len(names) - names.count(ALPHA), ())
    if set(names[:3]) == set(RGB):
        usual = (*names[:3], *usual[3:])
    if all(
        name == guess or name not in _SPELLINGS for name, guess in zip(names, usual, strict=False)
    ):
        names[: len(usual)] = usual
    return tuple(
        name if name and names.count(name) == 1 else f"band{number}"
        for number, name in enumerate(names, 1)
    )


def is_unnamed(colours: Sequence[str], descriptions: Sequence[str | None]) -> bool:
    """Whether only their count says which bands are red, green and blue."""
    return not set(RGB) & {*colours, *map(_described, descriptions)}


def choose_bands(
    file: str, names: Sequence[str], wanted: Sequence[str], accepts_gray: bool
) -> tuple[int, ...]:
    """The band numbers, from 1, of `wanted` in a file whose bands are `names`."""
    missing = [name for name in wanted if name not in names]
    if not missing:
        return tuple(names.index(name) + 1 for name in wanted)
    if accepts_gray and "pan" in names and set(wanted) <= set(RGB):
        return (names.index("pan") + 1,) * len(wanted)
    raise InputError(
        f"{file} has no {' or '.join(missing)} band: its bands are {', '.join(names)}, and "
        f"{', '.join(wanted)} are needed. If it names them wrongly, say what they are, in order, "
        "with --bands; otherwise use a model trained on these bands."
    )


def spelled(text: str) -> str:
    """A band's name in its usual spelling."""
    text = str(text).strip().lower()
    return _KNOWN.get(re.sub(r"[\s_-]", "", text), text)


def _described(text: str | None) -> str:
    """The name in a description such as `NIR`, `Band 3 (Red)` or `swir1`; blank for `Band_3`."""
    bare = re.sub(
        r"\b(band|layer|channel|b(?=\d))[\s_]*\d*|\d+ ?nm|[():]", " ", text or "", flags=re.I
    )
    name = spelled(bare.strip(" -_"))
    return name if re.fullmatch(r"[a-z][\w -]{0,23}", name) else ""
