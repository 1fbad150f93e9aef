"""From the values found in labels to classes: which are classes, and what each is called."""

import itertools
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from landtrace.errors import InputError
from landtrace.limits import MAX_CLASSES
from landtrace.scene.classes import BUILDING_CLASSES, CHANGE_CLASSES, LandClass
from landtrace.scene.label_styles import parse_color
from landtrace.scene.palettes import BLACK, ISPRS_CLASSES, Look, default_color

UNLABELLED = 255
MAX_CODE = 65_534

# What the polygons of a building or change layer may be called that mark no such thing.
_NOTHING = ("0", "no", "false", "background", "unchanged")


@dataclass(frozen=True)
class Value:
    """One distinct value in the labels. A pure colour has neither a code nor a name."""

    key: int
    pixels: int
    look: Look

    @property
    def text(self) -> str:
        """The value as the user would write it."""
        look = self.look
        return str(look.name or look.color) if look.code is None else str(look.code)


@dataclass(frozen=True)
class Rules:
    """What the caller knows: the task, values to ignore, and classes to match names or colours to.

    `has_nodata` says that the labels mark unlabelled ground themselves, so no value stands for it.
    """

    task: str
    source: str
    ignore: tuple[str, ...] = ()
    known: tuple[LandClass, ...] = ()
    drawn: bool = False
    has_nodata: bool = False


@dataclass(frozen=True)
class Legend:
    """The classes, and the index of the class that each key belongs to. Other keys have none."""

    classes: list[LandClass]
    index: dict[int, int]
    notes: list[str] = field(default_factory=list)

    def apply(self, keys: np.ndarray) -> np.ndarray:
        """Class indices for an array of keys, `UNLABELLED` where there is no class."""
        if keys.size > 256 and 0 <= keys.min() <= keys.max() < 256:  # A table is much faster.
            small = keys.astype(np.uint8, copy=False).reshape(1, -1)
            return cv2.LUT(small, self.apply(np.arange(256))).reshape(keys.shape)
        known = np.array([*sorted(self.index), np.iinfo(np.int64).max])
        indices = np.array([*map(self.index.get, known[:-1].tolist()), UNLABELLED], np.uint8)
        places = np.searchsorted(known, keys)
        return np.where(known[places] == keys, indices[places], np.uint8(UNLABELLED))


def make_legend(values: Sequence[Value], rules: Rules) -> Legend:
    """The legend of the values found, as land cover or as a mask of buildings or change."""
    values, notes = list(values), []
    if values and all(map(_is_grey, values)) and not _all_known(values, rules):
        values = [replace(v, look=Look(int(v.text[1:3], 16))) for v in values]
    values, aliases = _without_noise(values, rules)
    if aliases:
        notes.append(f"{len(aliases):,} stray colours count as the class colour next to them.")
    values = _name_colors(values, rules)
    ignored = [value for value in values if _is_ignored(value, rules)]
    if ignored:
        notes.append(f"Ignored as asked: {_listed(ignored)}.")
    elif rules.ignore:
        notes.append(f"--ignore matches none of the values in the labels: {_listed(values)}.")
    values = [value for value in values if not _is_ignored(value, rules)]
    legend = (_land_cover if rules.task == "landcover" else _mask)(values, rules)
    strays = {key: legend.index[main] for key, main in aliases.items() if main in legend.index}
    return Legend(legend.classes, legend.index | strays, notes + legend.notes)


def parse_ignore(ignore: object) -> tuple[str, ...]:
    """The values of `--ignore`, from a number, text with commas, or several of either."""
    if ignore is None:
        return ()
    if isinstance(ignore, str):  # A name may itself hold a comma.
        return tuple(folded(part) for part in [ignore, *ignore.split(",")] if part.strip())
    if isinstance(ignore, Iterable):
        return tuple(part for each in ignore for part in parse_ignore(each))
    return (folded(str(ignore).removesuffix(".0")),)


def folded(name: str) -> str:
    """A name without the case, spacing and Unicode form that typing it twice may change."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def _is_color(value: Value) -> bool:
    return value.look.code is None and value.look.name is None


def _is_grey(value: Value) -> bool:
    return _is_color(value) and value.text[1:3] == value.text[3:5] == value.text[5:]


def _all_known(values: list[Value], rules: Rules) -> bool:
    colors = {BLACK, *(each.color.lower() for each in rules.known)}
    return rules.task == "landcover" and bool(rules.known) and {v.text for v in values} <= colors


def _is_ignored(value: Value, rules: Rules) -> bool:
    look = value.look
    color = look.color if _is_color(value) or look.color in rules.ignore else None
    texts = (folded(value.text), folded(look.name or ""), color)
    return any(text in rules.ignore for text in texts)


def _listed(values: Sequence[Value]) -> str:
    return ", ".join(value.text for value in values[:8]) + (", ..." if len(values) > 8 else "")


def _without_noise(values: list[Value], rules: Rules) -> tuple[list[Value], dict[int, int]]:
    """Drop the colours that lossy saving or soft brushes left, and say which each stands for."""
    colors = sorted(filter(_is_color, values), key=lambda value: -value.pixels)
    if not colors:
        return values, {}
    rgb = np.array([list(bytes.fromhex(value.text[1:])) for value in colors])
    pixels = np.array([value.pixels for value in colors])
    noisy = len(colors) > 64
    mains = [0]
    for row in range(1, int((pixels > 5e-4 * pixels.sum()).sum()) if noisy else len(colors)):
        close = np.abs(rgb[mains] - rgb[row]).max(axis=1) <= (24 if noisy else 8)
        if not (close & (noisy or pixels[mains] > 10 * pixels[row])).any():
            mains.append(row)
    distances = np.stack([np.abs(rgb - rgb[main]).max(axis=1).astype(np.uint8) for main in mains])
    nearest, distance = distances.argmin(axis=0), distances.min(axis=0)
    # Among many shades, a rare colour may be a class or only a blend of two.
    doubtful = noisy and pixels[mains].min() < 0.02 * pixels.sum()
    if doubtful or pixels[distance <= 4].sum() < 0.6 * pixels.sum():
        raise picture_error(rules.source)
    strays = np.flatnonzero((distance > 0) & (distance <= 48))
    aliases = {colors[row].key: colors[mains[nearest[row]]].key for row in strays}
    return [v for v in values if not _is_color(v)] + [colors[row] for row in mains], aliases


def picture_error(source: str) -> InputError:
    """The error for labels that have far too many values to be labels."""
    return InputError(
        f"{source} has the many shades of a picture or a JPEG, so its classes are not clear. Give "
        "labels with one code or colour for each class, saved without loss as GeoTIFF or PNG."
    )


def _name_colors(values: list[Value], rules: Rules) -> list[Value]:
    """Give pure colours the codes and names of the known classes, or of the ISPRS palette."""
    colors = {value.text for value in values if _is_color(value)} - {BLACK}
    isprs = len(colors) >= 5 and {"#ffffff"} < colors <= {each.color for each in ISPRS_CLASSES}
    named = {each.color.lower(): each for each in rules.known or (ISPRS_CLASSES if isprs else ())}
    return [
        replace(value, look=Look(each.code, each.name, value.text))
        if _is_color(value) and (each := named.get(value.text))
        else value
        for value in values
    ]


def _land_cover(values: list[Value], rules: Rules) -> Legend:
    void = [] if rules.drawn else _void(values, rules)
    notes = [f"Taken as unlabelled: {_listed(void)}."] if void else []
    values = sorted(set(values) - set(void), key=lambda value: (folded(value.text), value.key))
    if len(values) > MAX_CLASSES:
        fix = "Name the class with --class-field" if rules.drawn else "Give a raster of classes"
        raise InputError(
            f"{rules.source} has {len(values):,} different values ({_listed(values)}), and the "
            f"limit is {MAX_CLASSES} classes. {fix}."
        )
    codes = _codes(values, rules)
    looks = {codes[value.key]: value.look for value in reversed(values)}
    known = {each.code: Look(None, each.name, each.color) for each in rules.known}
    classes = []
    for position, code in enumerate(sorted(looks)):
        look = looks[code].over(known.get(code, Look()))
        name = look.name or (look.color if look.code is None else None) or f"class {code}"
        classes.append(LandClass(code, name, parse_color(look.color) or default_color(position)))
    positions = {each.code: position for position, each in enumerate(classes)}
    return Legend(classes, {key: positions[code] for key, code in codes.items()}, notes)


def _void(values: list[Value], rules: Rules) -> list[Value]:
    """The values that by custom mark unlabelled ground in a raster that declares no nodata."""
    known = {each.code for each in rules.known}
    codes = {value.look.code for value in values if value.look.code is not None} - {255}
    in_sequence = len(codes) > 1 and max(codes) <= len(codes) + 1

    def is_void(value: Value) -> bool:
        code = value.look.code
        if code is not None and (code < 0 or code in (65_535, 2**31 - 1)):
            return True
        if rules.has_nodata or value.look.name or code in known:
            return False
        if code is None:
            return value.text == BLACK and (len(values) > 2 or bool(known))
        return code == 255 and (in_sequence or bool(known))

    return list(filter(is_void, values))


def _codes(values: list[Value], rules: Rules) -> dict[int, int]:
    """A code for each key: its own, that of the known class of its name, or the next free one."""
    by_name = {folded(each.name): each.code for each in rules.known}
    codes = {}
    for value in values:
        code = value.look.code
        if code is not None and code > MAX_CODE:
            raise InputError(
                f"{rules.source} has the code {code}, and a class raster holds codes up to "
                f"{MAX_CODE}. Renumber the classes, or leave that one out with --ignore {code}."
            )
        codes[value.key] = by_name.get(folded(value.text)) if code is None else code
    taken = {*codes.values(), *by_name.values()}
    free = (code for code in itertools.count(1) if code not in taken)
    return {key: next(free) if code is None else code for key, code in codes.items()}


def _mask(values: list[Value], rules: Rules) -> Legend:
    """Background and one class, however the mask spells them."""
    classes = list(BUILDING_CLASSES if rules.task == "buildings" else CHANGE_CLASSES[:2])
    if rules.drawn:
        seen = [value for value in values if value.text != "not_seen"]
        return Legend(classes, {v.key: int(folded(v.text) not in _NOTHING) for v in seen})
    values = [v for v in values if v.look.code is None or v.look.code >= 0]
    marked = [value for value in values if value.text not in ("0", BLACK)]
    codes = {value.look.code for value in marked}
    named = [v for v in marked if folded(v.look.name or "") in ("building", "buildings")]
    if rules.task == "buildings" and named and len(marked) > 1:
        unnamed = [v for v in values if v not in marked and not v.look.name]
        return Legend(classes, {v.key: int(v in named) for v in values if v not in unnamed})
    has_zero = len(marked) < len(values) or any(value.look.name for value in marked)
    if len(marked) <= 1 or (rules.task == "change" and codes <= {1, 2, 3, 4} and has_zero):
        return Legend(classes, {value.key: int(value in marked) for value in values})
    if codes == {1, 255}:
        index = {v.key: int(v in marked) for v in values if v.look.code != 255}
        return Legend(classes, index, ["Taken as unlabelled: 255, since the class is 1."])
    if _is_soft(values):
        index = {value.key: int(int(value.text) > 127) for value in values}
        return Legend(classes, index, ["The mask has soft edges: values above 127 are the class."])
    raise InputError(
        f"{rules.source} has the values {_listed(values)}, so it is not clear which mark "
        f"{rules.task}. Give a mask of 0 and one other value, or leave values out with --ignore."
    )


def _is_soft(values: list[Value]) -> bool:
    """Whether this is a 0/255 mask that was resized or saved as a JPEG."""
    codes = np.array([256 if value.look.code is None else value.look.code for value in values])
    pixels = np.array([value.pixels for value in values])
    clear = pixels[(codes < 16) | (codes > 239)].sum() >= 0.85 * pixels.sum()
    return bool(len(values) > 8 and 239 < codes.max() < 256 and clear)
