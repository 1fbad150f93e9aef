"""`landtrace export`: a model as one ONNX file that GeoDeep and Deepness run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from landtrace.errors import InputError
from landtrace.jobs.options import Options, SharedOptions
from landtrace.jobs.staging import claim, flush, local_path
from landtrace.model.backends import choose_runtime
from landtrace.model.folder import Model, open_model
from landtrace.model.portable import portable_graph, tile_size


@dataclass(frozen=True)
class ExportResult:
    """The file that was written, and how a program must feed it."""

    output: Path
    precision: str
    bands: list[str]
    classes: list[str]
    tile_size: int
    pixel_size_m: float | None
    notes: list[str]

    def summary(self) -> str:
        """The result in a line."""
        return f"A {self.precision} model for GeoDeep and Deepness: {self.output}"


def export(model: str | Path, output: str | Path, **options: Unpack[SharedOptions]) -> ExportResult:
    """Write a building or land-cover model as one ONNX file with Deepness's metadata.

    It takes one tile of values from 0 to 1, and gives each class's probability at every pixel.
    It is in float unless `numerics` is "int8". Of the rest, only `overwrite` has an effect.
    """
    settings = Options(**options)
    numerics = "int8" if settings.numerics == "int8" else "float"
    opened, path = open_model(model), local_path(output)
    card = opened.card
    precision = choose_runtime(opened, "cpu", numerics).precision
    if card.task == "change" or card.height == "required":
        raise InputError(
            f"{model} reads {'two dates' if card.task == 'change' else 'heights'}, and GeoDeep and "
            f"Deepness give a model one image. Run it with `landtrace {card.task}`, or load "
            f"{opened.graph(False)} in your own program."
        )
    _check_output(path, opened, settings.overwrite)
    with claim(path) as home:
        staged = home / "staged" / path.name
        staged.write_bytes(portable_graph(opened, precision == "int8"))
        flush([staged])
        staged.replace(path)
    classes = [each.name for each in card.classes]
    return ExportResult(
        path, precision, card.bands, classes, tile_size(card), card.pixel_size_m, _notes(opened)
    )


def _check_output(path: Path, model: Model, overwrite: bool) -> None:
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise InputError(f"{path} cannot hold the model. Give a file whose name ends in .onnx.")
    if path.exists() and any(map(path.samefile, model.paths)):
        raise InputError(
            f"{path} is an input, and an input is never overwritten. Choose another output."
        )
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Give --overwrite, or choose another output.")


def _notes(model: Model) -> list[str]:
    card, notes = model.card, []
    if card.height == "optional":
        notes.append("The file takes no heights, so it gives the model's image-only answer.")
    if card.bands != ["red", "green", "blue"]:
        notes.append(f"Feed it these bands, in order: {', '.join(card.bands)}.")
    if card.value_range:
        low, high = card.value_range
        notes.append(f"Feed it 8-bit imagery, scaled so that {low:g} is 0 and {high:g} is 255.")
    if len(card.bands) != 3:
        notes.append("GeoDeep runs only models of three bands. Deepness runs any.")
    if card.pixel_size_m is None:
        notes.append("The model has no resolution: set that of its training tiles when you run it.")
    return notes
