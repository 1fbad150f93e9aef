"""Training data, opened just as `train` opens it."""

from dataclasses import asdict
from pathlib import Path

from landtrace.errors import InputError
from landtrace.jobs.inspection.finding import Finding
from landtrace.jobs.inspection.rasters import guess_task
from landtrace.jobs.options import Options
from landtrace.scene.features import is_vector
from landtrace.scene.scaling import sample_pixels, spread
from landtrace.scene.source import display_name, open_raster, raster_files
from landtrace.training.dataset import open_dataset
from landtrace.training.layouts import subfolder


def is_dataset(path: Path) -> bool:
    """Whether a path is a folder of folders, and not of sheets or tiles."""
    if not path.is_dir() or path.suffix.lower() in (".zarr", ".gdb"):
        return False
    laid_out = any(subfolder(path, role) for role in ("train", "image", "after"))
    has_folders = any(each.is_dir() for each in path.glob("[!.]*"))
    return laid_out or (has_folders and not raster_files(path))


def describe_dataset(
    path: str | Path,
    task: str | None,
    labels: str | Path | None,
    class_field: str | None,
    options: Options,
) -> Finding:
    """What `train` would find, for `task` or else for the one that the labels suggest."""
    if not Path(path).is_dir():
        open_raster(path, options.declared)  # A scene that cannot be read is no data set.
    found = Finding(display_name(path), "dataset")
    if task is None:
        task = "landcover" if class_field else _guess_task(Path(path), labels)
        found.notes.append(f"It looks like data for {task}. If not, say what with --task.")
    found.facts["task"] = task
    with found.trying(f"train {task}"):
        data = open_dataset(
            task,
            path,
            labels=labels,
            class_field=class_field,
            declared=options.declared,
            aoi=options.aoi,
        )
        found.facts.update(
            training_examples=len(data.train),
            validation_examples=len(data.val),
            bands=data.bands,
            pixel_size_m=data.pixel_size_m,
            height=data.has_height,
            classes=[asdict(each) for each in data.classes],
        )
        found.notes.extend(data.findings)
    return found


def _guess_task(data: Path, labels: str | Path | None) -> str:
    if data.is_dir():
        inner = [data, *(each for each in sorted(data.glob("[!.]*")) if each.is_dir())]
        folder = next(filter(None, (subfolder(each, "train") for each in inner)), data)
        if subfolder(folder, "after"):
            return "change"
        labels = labels or subfolder(folder, "label")
    if labels is None:
        return "landcover"
    files = spread(raster_files(Path(labels)), 8) if Path(labels).is_dir() else [labels]
    if is_vector(labels) or not files:
        return "buildings"
    try:
        rasters = [open_raster(file, nearest=True) for file in files]
        tasks = [guess_task(each, sample_pixels(each.sheets)) for each in rasters]
    except InputError:  # Opening the data set says so again, as a problem.
        return "landcover"
    return "landcover" if "landcover" in tasks else tasks[0]
