"""Opens the user's model and files for a job, and refuses those that do not go together."""

from pathlib import Path

from landtrace.errors import InputError
from landtrace.jobs.options import Options
from landtrace.model.card import ModelCard, Task
from landtrace.model.folder import Model, open_model
from landtrace.scene.aoi import open_aoi
from landtrace.scene.imagery import open_imagery
from landtrace.scene.scene import Scene
from landtrace.scene.source import Declared


def open_model_for(task: Task, model: str | Path) -> Model:
    """The model, if it was trained for this task."""
    opened = open_model(model)
    if opened.card.task != task:
        raise InputError(
            f"{model} is a {opened.card.task} model, and this job needs a {task} model. Run "
            f"`landtrace {opened.card.task}` with it, or make one with `landtrace train {task}`."
        )
    return opened


def open_scene(
    image: str | Path, card: ModelCard, options: Options, declared: Declared | None = None
) -> Scene:
    """The imagery in the model's bands, within `--aoi`. A batch passes its shared `declared`."""
    imagery = open_imagery(image, declared or options.declared, card.bands, card.accepts_gray)
    return Scene(imagery, aoi=open_aoi(options.aoi, imagery.grid))
