"""Opens the user's model and files for a job, and refuses those that do not go together."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from landtrace.errors import InputError
from landtrace.jobs.options import Options
from landtrace.model.card import ModelCard, Task
from landtrace.model.folder import Model, open_model
from landtrace.scene.aoi import open_aoi
from landtrace.scene.header import read_header
from landtrace.scene.height import Heights
from landtrace.scene.imagery import Imagery, open_imagery, with_shared_range
from landtrace.scene.scene import Scene
from landtrace.scene.source import Declared, batch_files

# In a card's `training`: the pixel size of tiles that had no georeferencing.
TILE_SIZE = "tile_pixel_size_m"


def open_model_for(task: Task, model: str | Path) -> Model:
    """The model, if it was trained for this task."""
    opened = open_model(model)
    if opened.card.task != task:
        raise InputError(
            f"{model} is a {opened.card.task} model, and this job needs a {task} model. Run "
            f"`landtrace {opened.card.task}` with it, or make one with `landtrace train {task}`."
        )
    return opened


def check_has_heights(model: Model, heights: Heights) -> None:
    """Refuse to run a model without the heights that it needs."""
    if model.card.height == "required" and not heights:
        raise InputError(
            f"The model {model.folder} cannot do without heights. Give --ndsm, or --dsm with or "
            "without --dtm."
        )


def sized_like_training(
    image: str | Path, card: ModelCard, options: Options
) -> tuple[Options, list[str]]:
    """Give plain tiles the pixel size of the plain tiles that the model learned on, with a note."""
    metres = card.training.get(TILE_SIZE)
    if options.pixel_size is not None or not isinstance(metres, int | float):
        return options, []
    first = next(iter((batch_files(image, options.declared) or {}).values()), image)
    if Path(first).is_dir() or not read_header(first, options.declared).grid.transform.is_identity:
        return options, []
    note = (
        f"Pixels are taken to be {metres:g} m, like those of the model's training tiles. "
        "If they are not, give --pixel-size."
    )
    return replace(options, pixel_size=metres), [note]


def open_scene(
    image: str | Path, card: ModelCard, options: Options, declared: Declared | None = None
) -> Scene:
    """The imagery in the model's bands, within `--aoi`. A batch passes its shared `declared`."""
    imagery = imagery_for(card, image, declared or options.declared)
    return Scene(imagery, aoi=open_aoi(options.aoi, imagery.grid))


def imagery_for(card: ModelCard, image: str | Path, declared: Declared) -> Imagery:
    """The imagery in the model's bands and scaling."""
    return open_imagery(image, scaled_for(card, declared), card.bands, card.accepts_gray)


def declared_for_batch(
    card: ModelCard, tiles: Iterable[str | Path], declared: Declared
) -> Declared:
    """`declared`, with one scaling for all the tiles."""
    return with_shared_range(tiles, scaled_for(card, declared), card.bands)


def scaled_for(card: ModelCard, declared: Declared) -> Declared:
    """`declared`, with the model's way of scaling."""
    balanced = card.scaling == "balanced" and declared.value_range is None
    return replace(declared, balanced=balanced, trained_range=card.value_range)
