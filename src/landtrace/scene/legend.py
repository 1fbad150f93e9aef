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
from landtrace.scene.label_values import Value
from landtrace.scene.palettes import BLACK, ISPRS_CLASSES, WHITE, Look, default_color
from landtrace.scene.shades import check_codes, without_noise
from landtrace.scene.usual_colours import usual_kind

UNLABELLED = 255
MAX_CODE = 65_534

# What the polygons of a building or change layer may be called that mark no such thing.
_NOTHING = ("no", "false", "background", "unchanged", "non-building", "not building")
_BUILDING = ("building", "buildings")
_WHITE_FIRST = {(False, None, WHITE), (True, None, BLACK)}


@dataclass(frozen=True)
class Rules:
    """What the caller knows: the task, values to ignore, and classes to match names or colours to.

    `earlier` are those of a model to start from, whose codes classes of the same names keep.
    `has_nodata` says that the labels mark unlabelled ground themselves, so no value stands for it.
    """

    task: str
    source: str
    ignore: tuple[str, ...] = ()
    known: tuple[LandClass, ...] = ()
    earlier: tuple[LandClass, ...] = ()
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
    levels = [value.look.grey_level if value.is_color else None for value in values]
    if None not in levels and not _all_known(values, rules):
        values = [replace(v, look=Look(level)) for v, level in zip(values, levels, strict=True)]
    values, aliases = without_noise(values, rules.source)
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


def _all_known(values: list[Value], rules: Rules) -> bool:
    colors = {BLACK, *(each.color.lower() for each in rules.known)}
    return rules.task == "landcover" and bool(rules.known) and {v.text for v in values} <= colors


def _is_ignored(value: Value, rules: Rules) -> bool:
    look = value.look
    color = look.color if value.is_color or look.color in rules.ignore else None
    texts = (folded(value.text), folded(look.name or ""), color)
    return any(text in rules.ignore for text in texts)


def _listed(values: Sequence[Value]) -> str:
    return ", ".join(value.text for value in values[:8]) + (", ..." if len(values) > 8 else "")


def _name_colors(values: list[Value], rules: Rules) -> list[Value]:
    """Give pure colours the codes and names of the known classes, or of the ISPRS palette."""
    colors = {value.text for value in values if value.is_color} - {BLACK}
    isprs = len(colors) >= 5 and {WHITE} < colors <= {each.color for each in ISPRS_CLASSES}
    named = {each.color.lower(): each for each in rules.known or (ISPRS_CLASSES if isprs else ())}
    return [
        replace(value, look=Look(each.code, each.name, value.text))
        if value.is_color and (each := named.get(value.text))
        else value
        for value in values
    ]


def _land_cover(values: list[Value], rules: Rules) -> Legend:
    void = _void(values, rules)
    notes = [f"Taken as unlabelled: {_listed(void)}."] if void else []
    values = sorted(set(values) - set(void), key=lambda value: (folded(value.text), value.key))
    if len(values) > MAX_CLASSES:
        fix = "Name the class with --class-field" if rules.drawn else "Give a raster of classes"
        raise InputError(
            f"{rules.source} has {len(values):,} different values ({_listed(values)}), and the "
            f"limit is {MAX_CLASSES} classes. {fix}."
        )
    if not rules.drawn:
        check_codes(values, rules.source)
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
    """The values that by custom mark unlabelled ground, some only where no nodata is declared."""
    known = {each.code for each in rules.known}
    codes = {value.look.code for value in values if value.look.code is not None} - {255}
    in_sequence = len(codes) > 1 and max(codes) <= len(codes) + 1

    def is_void(value: Value) -> bool:
        code = value.look.code
        if code is not None and (code < 0 or code in (65_535, 2**31 - 1)):
            return True
        if rules.drawn or rules.has_nodata or value.look.name or code in known:
            return False
        if code is None:
            return value.text == BLACK and (len(values) > 2 or bool(known))
        return code == 255 and (in_sequence or bool(known))

    return list(filter(is_void, values))


def _codes(values: list[Value], rules: Rules) -> dict[int, int]:
    """A code for each key: its own, that of the known class of its name, or the next free one."""
    by_name = {folded(each.name): each.code for each in rules.known}
    earlier = {folded(each.name): each.code for each in rules.earlier}
    if all(v.look.code is None for v in values) and any(folded(v.text) in earlier for v in values):
        by_name = earlier | by_name
    # One file of a set may give a name its code, and another only the name.
    by_name |= {folded(v.look.name or ""): v.look.code for v in values if v.look.code is not None}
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
        return _drawn_marks(values, classes, rules)
    values = [v for v in values if v.look.code is None or v.look.code >= 0]
    marked = [value for value in values if value.text not in ("0", BLACK)]
    codes = {value.look.code for value in marked}
    named = [v for v in values if _name(v) in _BUILDING]
    if rules.task == "buildings" and named and named != marked:
        unnamed = [v for v in values if v not in marked and not v.look.name]
        return Legend(classes, {v.key: int(v in named) for v in values if v not in unnamed})
    if (
        len(values) == 2
        and {(v in marked, v.look.name, v.look.color) for v in values} == _WHITE_FIRST
    ):
        return _rarer_marks(values, classes, rules)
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


def is_land_cover(names: Iterable[str]) -> bool:
    """Whether these are buildings among kinds of ground, and not kinds of building."""
    names = {folded(name) for name in names} - {"", *_NOTHING}
    least = max(2, len(names) / 2) if names.isdisjoint(_BUILDING) else 1
    return "building" in map(usual_kind, names) and sum(map(is_ground, names)) >= least


def is_ground(name: str) -> bool:
    """Whether a folded name is that of a usual kind of land cover other than buildings."""
    return usual_kind(name) not in (None, "building")


def _name(value: Value) -> str:
    return folded(value.look.name or "")


def _drawn_marks(values: list[Value], classes: list[LandClass], rules: Rules) -> Legend:
    """Which polygons mark the task's class."""
    values, notes = [value for value in values if value.text != "not_seen"], []
    if rules.task == "buildings" and is_land_cover(map(_name, values)):
        marked = [value for value in values if usual_kind(_name(value)) == "building"]
        names = ", ".join(map(_name, marked))
        notes.append(
            f"The classes are land cover, and only these are buildings: {names}. If every polygon "
            "is a building, give the layer without that field."
        )
    else:
        drawn = (value for value in values if _name(value) not in _NOTHING)
        marked = [value for value in drawn if value.look.code != 0 or _name(value) in _BUILDING]
    return Legend(classes, {value.key: int(value in marked) for value in values}, notes)


def _rarer_marks(values: list[Value], classes: list[LandClass], rules: Rules) -> Legend:
    """A palette with white at 0 is a mask that an editor renumbered, or a plan in black."""
    rare, common = sorted(values, key=lambda value: value.pixels)
    if 2 * rare.pixels > common.pixels:
        raise InputError(
            f"{rules.source} shows the value 0 as white and {max(v.text for v in values)} as "
            f"black, so it is not clear which marks {rules.task}. Save it as 8-bit grey with no "
            "palette, with the class in white."
        )
    shade = "White" if rare.look.color == WHITE else "Black"
    note = f"{shade} is taken as the class, since it is the rarer and the palette has white at 0."
    return Legend(classes, {rare.key: 1, common.key: 0}, [note])


def _is_soft(values: list[Value]) -> bool:
    """Whether this is a 0/255 mask that was resized or saved as a JPEG."""
    codes = np.array([256 if value.look.code is None else value.look.code for value in values])
    pixels = np.array([value.pixels for value in values])
    clear = pixels[(codes < 16) | (codes > 239)].sum() >= 0.85 * pixels.sum()
    return bool(len(values) > 8 and 239 < codes.max() < 256 and clear)
