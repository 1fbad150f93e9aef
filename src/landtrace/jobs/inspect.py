"""`landtrace inspect`: what landtrace makes of a file, and what would stop a job."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack, get_args

from landtrace.errors import InputError
from landtrace.jobs.inspection.datasets import describe_dataset, is_dataset
from landtrace.jobs.inspection.finding import Finding, Problem
from landtrace.jobs.inspection.models import check_graphs, describe_model
from landtrace.jobs.inspection.rasters import KINDS, describe_raster
from landtrace.jobs.inspection.vectors import describe_vector
from landtrace.jobs.options import Options, SharedOptions
from landtrace.model.card import Task
from landtrace.model.folder import BUNDLED, CARD_FILE, bundled_names, open_model
from landtrace.progress import quietly
from landtrace.scene.features import is_vector
from landtrace.scene.source import display_name, is_remote, releasing_files


@dataclass(frozen=True)
class Inspection:
    """A finding for each path, in order."""

    findings: list[Finding]

    def summary(self) -> str:
        """The findings in plain words."""
        return "\n\n".join("\n".join(finding.lines()) for finding in self.findings)


def inspect(
    *paths: str | Path,
    model: str | Path | None = None,
    kind: str | None = None,
    task: Task | None = None,
    labels: str | Path | None = None,
    class_field: str | None = None,
    **options: Unpack[SharedOptions],
) -> Inspection:
    """Describe images, heights, labels, vector layers, data sets and models.

    With no path, it lists the bundled models. Imagery is checked against `model`, or else the
    bundled ones. `kind` and `task` replace the guess at what a raster or a data set is for; with
    `labels`, a scene is a data set. If a path is missing, or none can be read: `InputError`.
    """
    settings = Options(**options)
    _check_choice("--kind", kind, KINDS)
    _check_choice("--task", task, get_args(Task))
    places = {str(model): model} if model else {name: BUNDLED / name for name in bundled_names()}
    models = {name: open_model(place) for name, place in places.items()}

    if model:
        check_graphs(models[str(model)])

    def describe(path: str | Path) -> Finding:
        if _is_model(path):
            check_graphs(opened := open_model(path))
            return describe_model(display_name(path), opened)
        if labels or is_dataset(Path(path)):
            return describe_dataset(path, task, labels, class_field, settings)
        if is_vector(path) and kind is None:
            return describe_vector(path, settings)
        return describe_raster(path, kind, models, settings)

    if not paths:
        return Inspection([describe_model(name, opened) for name, opened in models.items()])
    with quietly(settings.quiet), releasing_files():
        findings = [_or_unreadable(describe, path) for path in paths]
    if all(finding.kind == "unreadable" for finding in findings):
        raise InputError(findings[0].problems[0].message)
    _check_overlaps(findings)
    return Inspection(findings)


def _check_choice(option: str, value: str | None, choices: Sequence[str]) -> None:
    if value is not None and value not in choices:
        raise InputError(f"{option} cannot be {value!r}. Choose one of {', '.join(choices)}.")


def _is_model(path: str | Path) -> bool:
    """A folder of the user's that shares a bundled model's name is what they mean here."""
    local = Path(path)
    if local.name == CARD_FILE or (local / CARD_FILE).is_file() or str(path).startswith("hf://"):
        return True
    return any(local.glob("*.safetensors")) or (path in bundled_names() and not local.exists())


def _or_unreadable(describe: Callable[[str | Path], Finding], path: str | Path) -> Finding:
    try:
        return describe(path)
    except InputError as error:
        if not (is_remote(path) or Path(path).exists()):
            raise
        return Finding(
            display_name(path), "unreadable", problems=[Problem("every job", str(error))]
        )


def _check_overlaps(findings: Sequence[Finding]) -> None:
    """Heights, labels and layers given with one image are presumably meant to lie on it."""
    placed = [finding for finding in findings if finding.facts.get("extent_degrees")]
    images = [finding for finding in placed if finding.kind == "image"]
    for finding in placed if len(images) == 1 else ():
        (west, south, east, north), box = (
            images[0].facts["extent_degrees"],
            finding.facts["extent_degrees"],
        )
        if box[0] > east or box[2] < west or box[1] > north or box[3] < south:
            message = "They do not overlap. Give files of the same place, or correct their CRS."
            finding.problems.append(Problem(f"a job with {images[0].path}", message))
