"""What a reader must know to trust a score: all that was assumed, and all that was left out."""

from collections.abc import Sequence

import numpy as np

from landtrace.scene.classes import LandClass
from landtrace.scene.label_vectors import DrawnKeys, drawn_notes
from landtrace.scene.labels import Labels
from landtrace.scene.legend import folded
from landtrace.score.objects import ObjectScores
from landtrace.score.placing import Placed
from landtrace.score.protocols import Protocol

UNSEEN_IS_MISSED = (
    "A vector layer does not say where there was no imagery, so true objects there count as "
    "missed. Score the job's output folder, or give --aoi."
)
# Other codes are suspected if renumbering would put this share more of the pixels right.
_GAIN_BY_RENUMBERING = 0.25


def class_notes(pairs: Sequence[Placed], protocol: Protocol) -> list[str]:
    """How each side's values were read, and the codes that they name differently."""
    predicted, true = [pair.predicted for pair in pairs], [pair.true for pair in pairs]
    notes = [f"Prediction: {note}" for note in _remarks(predicted)]
    notes += [f"Truth: {note}" for note in _remarks(true)]
    names = {each.code: each.name for each in true[0].classes}
    for each in () if protocol.two_classes else predicted[0].classes:
        other = names.get(each.code, each.name)
        named = not any(name.startswith(("class ", "#")) for name in (each.name, other))
        if named and folded(other) != folded(each.name):
            notes.append(
                f"Code {each.code} is {each.name!r} in the prediction but {other!r} in the truth. "
                "Classes are matched by code."
            )
    return notes


def renumbering_notes(pixels: np.ndarray, classes: Sequence[LandClass]) -> list[str]:
    """The note for two sides that seem to give the same classes different codes."""
    counts = pixels[:-1, :-1]
    pairs = [
        (true, predicted)
        for predicted, true in enumerate(counts.argmax(axis=0))
        if counts[true, predicted] and counts[true].argmax() == predicted
    ]
    gain = sum(counts[pair] for pair in pairs) - counts.trace()
    if len(pairs) < 2 or gain < _GAIN_BY_RENUMBERING * counts.sum():
        return []
    moved = [f"{classes[p].code} on {classes[t].code}" for t, p in pairs if p != t]
    return [
        f"Classes are matched by code, and the codes seem to differ. Predicted codes lie mostly "
        f"on other true ones: {', '.join(moved[:8])}. Give both sides the same codes."
    ]


def coverage_notes(
    pixels: np.ndarray, strict_oa: float, protocol: Protocol, drawn: bool
) -> list[str]:
    """The ground that only one side has a class for. `pixels` are those of `Counts`."""
    notes = []
    labelled, unpredicted = pixels[:-1].sum(), pixels[:-1, -1].sum()
    if protocol.two_classes and drawn:
        if unseen := pixels[1, -1]:
            fate = "count as wrong" if protocol.published else "are not scored"
            share = _share(unseen, pixels[1].sum())
            notes.append(f"{share} of the true polygons' pixels have no prediction, and {fate}.")
    elif unpredicted:
        worst = f"are not scored. If they counted as wrong, OA would be {strict_oa:.4f}"
        fate = "count as wrong" if protocol.published else worst
        share = _share(unpredicted, labelled)
        notes.append(f"{share} of the labelled pixels have no prediction, and {fate}.")
    if unlabelled := pixels[-1, :-1].sum():
        share = _share(unlabelled, pixels[:, :-1].sum())
        cause = "unlabelled or on a border" if protocol.erosion else "unlabelled"
        notes.append(f"{share} of the predicted pixels are {cause}, and are not scored.")
    true_classes = np.count_nonzero(pixels[:-1, :-1].sum(axis=1))
    if true_classes < 2:
        notes.append("The truth has a single class on the scored ground, so the scores say little.")
    return notes


def object_notes(objects: ObjectScores | None, traced: bool) -> list[str]:
    """What limits the object scores. `traced`: a predicted raster meets true polygons."""
    if objects is None:
        return ["Objects are not scored: a mask is speckled with single pixels."]
    notes = []
    if objects.true_left_out:
        notes.append(
            f"True objects that lie mostly off the scored ground, and are left out: "
            f"{objects.true_left_out:,}."
        )
    if traced and objects.merged:
        notes.append(
            "In a raster, objects that touch are one. Score the vector output to part them."
        )
    return notes


def _remarks(tiles: list[Labels]) -> list[str]:
    """The notes on all of a side's files, without a bare count of their features."""
    drawn = [tile.keys for tile in tiles if isinstance(tile.keys, DrawnKeys)]
    notes = (drawn_notes(drawn) if drawn else []) + tiles[0].legend.notes
    return [note.removeprefix("Labels: ") for note in notes if not note.endswith(" features.")]


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if part > whole / 1000 else "Under 0.1%"
