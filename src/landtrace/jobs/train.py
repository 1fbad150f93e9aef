"""`train`: labels and imagery in, a model folder out."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack, get_args

from landtrace.errors import InputError
from landtrace.jobs.inputs import TILE_SIZE, scaled_for
from landtrace.jobs.options import Options, SharedOptions
from landtrace.jobs.staging import claim, flush, local_path, work_folder
from landtrace.model.card import ModelCard, Task
from landtrace.model.folder import CARD_FILE, INT8_FILE, Model, open_model
from landtrace.nets import READS_HEIGHT, check_options
from landtrace.progress import quietly, say
from landtrace.scene.height import Heights
from landtrace.scene.layer import digest
from landtrace.scene.source import display_name, releasing_files
from landtrace.training import design
from landtrace.training.dataset import Dataset, open_dataset
from landtrace.training.run import REPORT_FILE, Run
from landtrace.training.sampling import Pool

DEFAULT_MINUTES = 10


@dataclass(frozen=True)
class TrainResult:
    """The model that was written, and how it scored on the validation data."""

    model: Path
    report: Path
    architecture: str
    started_from: str
    steps: int
    seconds: float
    int8: bool
    scores: dict[str, Any]
    notes: list[str]

    def summary(self) -> str:
        """A few lines for a person."""
        iou, by_class = _score(self.scores["iou"]), self.scores["classes"]
        if len(by_class) > 2:
            each = ", ".join(f"{name} {_score(own['iou'])}" for name, own in by_class.items())
            iou += f", the mean of: {each}"
        return (
            f"Trained {self.architecture} for {self.steps:,} steps, from {self.started_from}.\n"
            f"Validation IoU {iou}.\nModel: {self.model}\nReport: {self.report}"
        )


def _score(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"


def train(
    task: Task,
    data: str | Path,
    output: str | Path,
    *,
    labels: str | Path | None = None,
    ndsm: str | Path | None = None,
    dsm: str | Path | None = None,
    dtm: str | Path | None = None,
    arch: str | None = None,
    options: Mapping[str, Any] | None = None,
    start_from: str | Path | None = None,
    encoder_weights: str | Path | None = None,
    teacher: str | Path | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    recipe: str | None = None,
    batch: int | None = None,
    crop: int | None = None,
    class_field: str | None = None,
    labelled_area: str | Path | None = None,
    ignore: str | int | Sequence[str | int] = (),
    seed: int = 0,
    devices: int = 1,
    **shared: Unpack[SharedOptions],
) -> TrainResult:
    """Train a model for `task` on `data`, and write its folder at `output`.

    The run lasts `minutes`, `steps`, or as long as a paper's `recipe` says: 10 minutes if none is
    given. The same call goes on from its checkpoint after an interruption. See docs/training.md.
    """
    settings = Options(**{"device": "auto", **shared})  # type: ignore[arg-type]
    _check(task, minutes, steps, seed, devices)
    _check_crops(batch, crop)
    arch, recipe = (name and name.lower().replace("_", "-") for name in (arch, recipe))
    paper = None if recipe is None else design.named_recipe(recipe, task)
    base = None if start_from is None else open_model(start_from)
    guide = None if teacher is None else open_model(teacher)
    arch = arch or (base and base.card.architecture) or (paper and paper.architecture) or "compact"
    check_options(arch, options or {})
    if base and base.card.architecture != arch:
        raise InputError(
            f"The model {base.folder} is a {base.card.architecture}, so a {arch} cannot "
            "start from it. Leave out --arch or --from."
        )
    heights = Heights(ndsm, dsm, dtm, settings.height_unit)
    if heights and arch not in READS_HEIGHT:
        raise InputError(f"{arch} reads no heights. Leave them out, or choose --arch compact.")
    if base and encoder_weights:
        raise InputError(f"The model {base.folder} has its encoder. Leave out --encoder-weights.")
    file = None if encoder_weights is None else Path(encoder_weights)
    read = [*(each.weights for each in (base, guide) if each), file]

    with (
        quietly(settings.quiet),
        _model_folder(output, settings, read) as (staged, work),
        releasing_files(),
    ):
        like = base or guide
        kin = like.card if like and like.card.task == task else None
        declared = scaled_for(kin, settings.declared) if kin else settings.declared
        dataset = open_dataset(
            task,
            data,
            labels=labels,
            heights=heights,
            class_field=class_field,
            labelled_area=labelled_area,
            ignore=ignore,
            declared=declared,
            aoi=settings.aoi,
            pixel_size_m=kin.pixel_size_m if kin else None,
            bands=_bands(task, like, settings),
            earlier=kin.classes if kin else (),
            seed=seed,
            use_heights=arch in READS_HEIGHT,
        )
        for finding in dataset.findings:
            say(finding)

        if not (base or file or paper):
            base = design.usual_base(dataset, arch)
        chosen = design.choose_options(dataset, arch, options or {}, base)
        tuning = base is not None and base.card.task == task
        how = paper or design.everyday_recipe(arch, chosen, dataset, tuning)
        if base and tuning and steps == 0:  # Its weights know no other window.
            how = replace(how, crop=base.card.window)
        how = replace(how, batch=batch or how.batch, crop=crop or how.crop)
        network, card = design.design(dataset, arch, chosen, how, seed)
        if declared.balanced:
            card = card.model_copy(update={"scaling": "balanced"})
        if base:
            start = design.start_from_model(network, card, base)
        else:
            may_lack = steps is not None and not how.needs_pretrained
            start = design.start_from_pretrained(network, file, may_lack)
        say(f"Starting from {start}.")
        _check_teacher(guide, card)

        run = Run(
            network,
            _with_origin(card, dataset, Path(display_name(data)).name, start, base),
            how,
            [Pool(dataset.train)],
            dataset.val,
            steps=steps,
            minutes=DEFAULT_MINUTES if (minutes, steps, paper) == (None,) * 3 else minutes,
            teacher=guide,
            seed=seed,
            device=settings.device,
            processes=devices,
            threads=settings.thread_count,
            memory_mb=settings.memory_mb,
            int8=settings.numerics != "float",
        )
        models = [each and each.fingerprint for each in (base, guide)]
        key = digest(dataset.fingerprint, run.card, how, steps, minutes, seed, models)
        inputs = {"Data": data, "Labels": labels, "nDSM": ndsm, "DSM": dsm, "DTM": dtm}
        given = {name: path for name, path in inputs.items() if path}
        card = run.execute(staged, _checkpoint(work, key), given).card

    folder = Path(output)
    fitted = card.training["steps"], card.training["seconds"]
    notes = [*card.limitations, *settings.unused_scheduler]
    return TrainResult(
        folder, folder / REPORT_FILE, arch, start, *fitted, card.int8, card.scores, notes
    )


def _check(task: str, minutes: float | None, steps: int | None, seed: int, devices: int) -> None:
    tasks = get_args(Task)
    faults = {
        f"There is no task {task!r}. Choose one of {', '.join(tasks)}.": task not in tasks,
        "Give --minutes or --steps, not both.": minutes is not None and steps is not None,
        f"--minutes cannot be {minutes}. Give more than 0.": not (
            minutes is None or 0 < minutes < math.inf
        ),
        f"--steps cannot be {steps}. Give 0 or more.": (steps or 0) < 0,
        f"--seed cannot be {seed}. Give a number from 0 to 2^32.": not 0 <= seed <= 2**32,
        f"--devices cannot be {devices}. Give 1 or more.": devices < 1,
    }
    for message, found in faults.items():
        if found:
            raise InputError(message)


def _check_crops(batch: int | None, crop: int | None) -> None:
    if batch is not None and not 2 <= batch <= 1024:
        raise InputError(f"--batch cannot be {batch}. Give 2 to 1024.")
    if crop is not None and crop not in range(64, 2049, 32):
        raise InputError(f"--crop cannot be {crop}. Give a multiple of 32, from 64 to 2048.")


def _bands(task: Task, like: Model | None, settings: Options) -> list[str] | None:
    """The bands of a model to start from, unless it is of another task and the data lacks them."""
    if like is None:
        return None
    lacking = set(like.card.bands) - set(settings.declared.bands or like.card.bands)
    return None if lacking and like.card.task != task else like.card.bands


def _check_teacher(teacher: Model | None, card: ModelCard) -> None:
    def facts(card: ModelCard) -> dict[str, object]:
        return {"task": card.task, "classes": design.class_names(card), "inputs": card.inputs}

    for fact, own in facts(card).items():
        if teacher and facts(teacher.card)[fact] != own:
            raise InputError(
                f"The teacher {teacher.folder} differs from this run in its {fact}. "
                "Give a teacher that was trained on the same kind of data."
            )


def _with_origin(
    card: ModelCard, dataset: Dataset, data_name: str, start: str, base: Model | None
) -> ModelCard:
    limitations = [f"It started from {start}."] if "from scratch" in start else []
    if card.height == "required":
        limitations.append("It cannot predict without heights.")
    training: dict[str, object] = {"data": data_name, "started_from": start}
    tile = dataset.train[0].scene.grid
    if not tile.georeferenced and card.pixel_size_m:
        training[TILE_SIZE] = tile.resolution or card.pixel_size_m
    origin = {
        "training": training,
        "credits": base.card.credits if base else [],
        "limitations": limitations,
    }
    return card.model_copy(update=origin)


def _checkpoint(work: Path, key: str) -> Path:
    """This run's checkpoint file. Those of others stay, as a changed option may be a slip."""
    path = work / f"{key}.ckpt"
    if not path.exists() and any(work.glob("*.ckpt")):
        say(
            "Starting anew: the interrupted run had other data or settings. Its checkpoint is "
            "kept until this run is done, so its own command can still go on from it."
        )
    return path


@contextmanager
def _model_folder(
    output: str | Path, settings: Options, weights_read: list[Path | None]
) -> Iterator[tuple[Path, Path]]:
    """A folder for the model, which becomes `output` when whole, and one for checkpoints."""
    final = local_path(output)
    if any(path and path.parent.resolve() == final for path in weights_read):
        raise InputError(f"{final} is an input, and an input is never overwritten. Choose another.")
    _refuse_existing(final, settings.overwrite)
    with (
        claim(final) as home,
        work_folder(final, home, settings.workdir, lambda work: any(work.glob("*.ckpt"))) as work,
    ):
        yield home / "staged", work
        _publish(home / "staged", final)


def _refuse_existing(final: Path, overwrite: bool) -> None:
    if final.is_file():
        raise InputError(f"{final} is a file, and a model is a folder. Choose another output.")
    if (final / CARD_FILE).exists() and not overwrite:
        raise InputError(f"{final} holds a model. Give --overwrite, or choose another output.")
    if not (final / CARD_FILE).exists() and any(final.glob("[!.]*")):
        raise InputError(f"{final} holds other files and no model. Choose a new or empty folder.")


def _publish(staged: Path, final: Path) -> None:
    flush(staged.iterdir())
    if not final.exists():
        staged.rename(final)
        return
    # With no card the folder is no model, so old and new files are never taken for one.
    for name in (CARD_FILE, INT8_FILE):
        (final / name).unlink(missing_ok=True)
    for path in sorted(staged.iterdir(), key=lambda path: path.name == CARD_FILE):
        path.replace(final / path.name)
