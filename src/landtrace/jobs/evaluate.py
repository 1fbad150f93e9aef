"""`evaluate`: a result and the truth in, scores out."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from landtrace.errors import InputError
from landtrace.jobs.options import Options, SharedOptions
from landtrace.jobs.staging import unwritable
from landtrace.limits import MAX_CLASSES
from landtrace.predict.work import Work
from landtrace.progress import quietly, task
from landtrace.scene.classes import LandClass
from landtrace.scene.features import vector_info
from landtrace.scene.labels import Labels
from landtrace.scene.legend import folded, parse_ignore
from landtrace.scene.source import display_name, releasing_files
from landtrace.score.counting import Counter, Counts
from landtrace.score.evaluation import Evaluation, pixel_scores
from landtrace.score.notes import (
    UNSEEN_IS_MISSED,
    class_notes,
    coverage_notes,
    object_notes,
    renumbering_notes,
)
from landtrace.score.objects import ObjectTally
from landtrace.score.pairs import Pair, pair_files
from landtrace.score.placing import place
from landtrace.score.protocols import Protocol, named_protocol
from landtrace.score.sides import Reader, Side, in_common_classes, polygons, usual_protocol


def evaluate(
    prediction: str | Path,
    truth: str | Path,
    *,
    protocol: str | None = None,
    class_field: str | None = None,
    labelled_area: str | Path | None = None,
    ignore: str | int | Sequence[str | int] = (),
    **shared: Unpack[SharedOptions],
) -> Evaluation:
    """Score `prediction` against `truth`: each a raster, a vector layer or a folder of either.

    Without a `protocol`, the plain one for buildings, change or land cover is taken. `ignore` and
    `labelled_area` say which of the truth is not labelled. See docs/evaluate.md.
    """
    options = Options(**shared)
    named = None if protocol is None else named_protocol(protocol)
    with quietly(options.quiet), releasing_files(), _work(options) as work:
        pairs, notes = pair_files(prediction, truth, named, options.declared)
        sides = _sides(prediction, truth, pairs, class_field, ignore, options)
        reader = Reader(work)
        how = named or usual_protocol(*sides, reader)
        predicted, true = in_common_classes(*reader.both(*sides, how), how)
        classes = _classes(how, predicted[0], true[0])
        counters = []
        tiles = zip(predicted, true, strict=True)
        places = place(tiles, options.declared, options.aoi, labelled_area)
        if missed := places.count(None):
            notes.append(f"Tiles outside the given area, which are not scored: {missed:,}.")
        for pair, ours, placed in zip(pairs, predicted, places, strict=True):
            if placed is None:
                continue
            outlines = None
            # A plain raster is stretched over a placed truth, and its polygons do not follow.
            in_place = ours.grid.georeferenced or ours.grid.transform == placed.grid.transform
            if pair.outlines is not None and how.two_classes and in_place:
                side = replace(sides[0], paths=[pair.outlines])
                outlines = polygons(side, how.task, [placed.grid]).classified(how.task)[0]
            counters.append(Counter(placed, classes, how, outlines))
        bounded = options.aoi is not None or labelled_area is not None
        if how.two_classes and all(side.drawn for side in sides) and not bounded:
            notes.append(UNSEEN_IS_MISSED)
        notes += options.unused_scheduler
        return _evaluation(counters, _count(counters, work), sides, notes)


def _work(options: Options) -> Work:
    folder = Path(options.workdir or tempfile.gettempdir())
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise unwritable(folder, error) from error
    return Work(folder, options.thread_count, options.memory_mb)


def _sides(
    prediction: str | Path,
    truth: str | Path,
    pairs: list[Pair],
    class_field: str | None,
    ignore: object,
    options: Options,
) -> tuple[Side, Side]:
    declared, nodata = options.declared, parse_ignore(options.nodata)
    predicted = Side(
        display_name(prediction), [p.prediction for p in pairs], declared, None, nodata
    )
    if class_field in predicted.fields:
        predicted = replace(predicted, class_field=class_field)
    unlabelled = parse_ignore(ignore) + nodata
    true = Side(display_name(truth), [p.truth for p in pairs], declared, class_field, unlabelled)
    if class_field is not None and true.drawn:
        vector_info(true.typical[0], [class_field])  # names the fields that it has instead
    elif class_field is not None and predicted.class_field is None:
        raise InputError(
            f"Neither {predicted.name} nor {true.name} is a vector layer with the field "
            f"{class_field!r}. Check its name, or leave out --class-field."
        )
    return predicted, true


def _classes(protocol: Protocol, predicted: Labels, true: Labels) -> list[LandClass]:
    """The classes of both sides by code, each under the best name that it has."""
    found: dict[int, LandClass] = {}
    for each in (*predicted.classes, *true.classes, *protocol.classes):
        if each.code not in found or each.name not in (f"class {each.code}", each.color):
            found[each.code] = each
    if len(found) > MAX_CLASSES:
        raise InputError(
            f"{predicted.name} and {true.name} have {len(found)} classes between them, and the "
            f"limit is {MAX_CLASSES}. Give both the same codes."
        )
    return [found[code] for code in sorted(found)]


def _count(counters: list[Counter], work: Work) -> Counts:
    """Many pairs are spread over the threads; the blocks of a single one are."""
    pixels, tallies = np.zeros((), np.int64), []
    with task("Scoring", len(counters)) as advance:
        spread = work.map if len(counters) > 1 else map
        for counts in spread(lambda counter: counter.count(work, advance), counters):
            pixels = pixels + counts.pixels
            tallies.append(counts.objects)
    whole = [tally for tally in tallies if tally is not None]
    return Counts(pixels, ObjectTally.joined(whole) if len(whole) == len(tallies) else None)


def _evaluation(
    counters: list[Counter], counts: Counts, sides: tuple[Side, Side], notes: list[str]
) -> Evaluation:
    first, (predicted, true) = counters[0], sides
    protocol, classes = first.protocol, first.classes
    if not counts.pixels[:-1, :-1].any():
        raise InputError(
            f"{predicted.name} has no class on any pixel that is labelled in {true.name}. Check "
            "that both are of the same place, and their nodata values, --ignore and --aoi."
        )
    own = {each.code for each in protocol.classes or classes} - {*protocol.outside_mean}
    outside_mean = [
        each.code
        for each in classes
        if each.code not in own or {str(each.code), folded(each.name)} & {*true.ignore}
    ]
    lenient, strict = (
        pixel_scores(counts.pixels, classes, outside_mean, protocol, strict=strict)
        for strict in (False, True)
    )
    sizes = [each.pair.grid.resolution or 0 for each in counters if each.pair.blocks]
    objects = counts.objects.scores() if counts.objects else None
    notes += class_notes([counter.pair for counter in counters], protocol)
    notes += coverage_notes(counts.pixels, strict["oa"], protocol, true.drawn)
    if protocol.two_classes:
        traced = true.drawn and not predicted.drawn and first.outlines is None
        notes += object_notes(objects, traced)
    else:
        notes += renumbering_notes(counts.pixels, classes)
    return Evaluation(
        protocol=protocol.name,
        description=protocol.description,
        **(strict if protocol.published else lenient),
        objects=objects,
        pairs=len(counters),
        pixel_size_m=round(float(np.median(sizes)), 4) if sizes and all(sizes) else None,
        notes=notes,
    )
