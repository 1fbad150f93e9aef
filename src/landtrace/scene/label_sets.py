"""Makes the files of one set of labels agree, where they spell one class in several ways."""

from collections.abc import Iterable

from landtrace.scene.legend import folded
from landtrace.scene.palettes import Look

# For each file, what it says of each of its keys.
Looks = list[dict[int, Look]]


def identity(look: Look) -> object:
    """What makes values in different files the same class."""
    return look.code if look.code is not None else folded(look.name or "") or (look.color,)


def in_one_spelling(found: Looks, trimmed: bool) -> Looks:
    """The looks, where some files are indexed, some RGB and some grey.

    `trimmed` says that no palette has a colour which its file does not use.
    """
    looks = {look for each in found for look in each.values()}
    bare = {look.code for look in looks if not (look.color or look.name)}
    coloured = {look for look in looks if look.color and not look.name}
    indexed = {look for look in coloured if look.code is not None}
    codes, colors = {look.code for look in indexed}, {look.color for look in indexed}
    levels = {look.grey_level for look in coloured}
    if bare and None not in levels and (not indexed or levels <= bare):
        spelt = {look: Look(look.grey_level) for look in coloured}
    elif len(indexed) > (len(codes) if trimmed else max(len(codes), len(colors))):
        # An optimised PNG numbers its colours as it likes.
        spelt = {look: Look(color=look.color) for look in indexed}
    else:
        coded = sorted((look for look in looks if look.code is not None), key=repr)
        spelt = {Look(color=look.color): look for look in coded}
    return [{key: spelt.get(look, look) for key, look in each.items()} for each in found]


def with_one_marker(found: Looks, files: Iterable[dict[int, Look]]) -> Looks:
    """Read 255 as 1 if some of the `files` behind the looks are 0/1 and the others 0/255."""
    if not {1, 255} <= {look.code for looks in found for look in looks.values()}:
        return found
    if any({1, 255} <= {look.code for look in looks.values()} for looks in files):
        return found
    return [
        {key: Look(1) if look.code == 255 else look for key, look in looks.items()}
        for looks in found
    ]
