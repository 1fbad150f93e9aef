"""The commands. Each names its arguments and options, and calls the function of the same name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from typer import Argument, Option

import landtrace
from landtrace.cli.options import HEIGHTS, SHARED
from landtrace.errors import InputError

Call = Callable[..., object]


@dataclass(frozen=True)
class Command:
    """A call with the names of its options. One that `answers` prints even when quiet."""

    call: Call
    options: tuple[str, ...]
    answers: bool


COMMANDS: list[Command] = []


def command(*options: str, answers: bool = False) -> Callable[[Call], Call]:
    """Add a command that takes these options from `OPTIONS`, and `--quiet` and `--json`."""

    def add(call: Call) -> Call:
        COMMANDS.append(Command(call, options, answers))
        return call

    return add


def _argument(metavar: str, help: str) -> Any:
    return Argument(metavar=metavar, help=help, show_default=False)


def _output(metavar: str, help: str) -> Any:
    return Option("--output", "-o", metavar=metavar, help=help)


Image = Annotated[str, _argument("IMAGE", "A raster, a URL, or a folder of sheets or of tiles.")]
Output = Annotated[
    str,
    _output(
        "OUT",
        "A class raster (.tif), a vector layer (.gpkg, .geojson, .fgb, .shp, .parquet), or with "
        "no extension a folder with the raster, the GeoPackage and report.html.",
    ),
]
OUTLINES = ("model", "threshold", "min_area", "square")


@command(*SHARED)
def demo(
    folder: Annotated[str | None, _argument("DIR", "Default: landtrace-demo.")] = None,
    **options: Any,
) -> object:
    """Map the buildings in a small bundled image, offline."""
    return landtrace.demo(*[folder] if folder else [], **options)


@command(*OUTLINES, *HEIGHTS, "probability", "crs", *SHARED)
def buildings(image: Image, output: Output, **options: Any) -> object:
    """Find building footprints."""
    return landtrace.buildings(image, output, **options)


@command(*HEIGHTS, "min_area", "probability", "crs", *SHARED)
def landcover(
    image: Image,
    output: Output,
    model: Annotated[
        str | None,
        Option("--model", metavar="M", help="A model made by `landtrace train landcover`."),
    ] = None,
    **options: Any,
) -> object:
    """Map land cover with a trained model."""
    if not model:
        raise InputError(
            "No land-cover model is bundled, so --model is needed. Make one of your own classes "
            "with `landtrace train landcover IMAGE --labels F --class-field NAME -o MODEL`."
        )
    return landtrace.landcover(image, output, model=model, **options)


@command(*OUTLINES, "dsm_before", "dsm_after", "probability", "crs", *SHARED)
def change(
    before: Annotated[str, _argument("BEFORE", "The earlier imagery.")],
    after: Annotated[str, _argument("AFTER", "The later imagery, whose grid the output takes.")],
    output: Output,
    **options: Any,
) -> object:
    """Find new, demolished and altered buildings between two dates."""
    return landtrace.change(before, after, output, **options)


@command("id_field", *OUTLINES, *HEIGHTS, "crs", *SHARED)
def update(
    footprints: Annotated[str, _argument("FOOTPRINTS", "The building layer that you have.")],
    image: Image,
    output: Output,
    **options: Any,
) -> object:
    """Bring a layer of footprints up to date with new imagery."""
    return landtrace.update(footprints, image, output, **options)


@command("dtm", *SHARED)
def height(
    dsm: Annotated[str, _argument("DSM", "A surface model.")],
    output: Annotated[str, _output("OUT.tif", "The raster to write, in metres.")],
    **options: Any,
) -> object:
    """Turn a surface model into height above ground."""
    return landtrace.height(dsm, output, **options)


@command(
    *("labels", "class_field", "labelled_area", "ignore", *HEIGHTS),
    *("arch", "options", "start_from", "encoder_weights", "teacher"),
    *("minutes", "steps", "recipe", "batch", "crop", "seed", "devices", *SHARED),
)
def train(
    task: Annotated[
        Literal["buildings", "landcover", "change"], _argument("TASK", "What the model is for.")
    ],
    data: Annotated[
        str, _argument("DATA", "A scene, a folder with train/ and val/, or an unpacked benchmark.")
    ],
    output: Annotated[str, _output("MODEL", "The model folder to write.")],
    **options: Any,
) -> object:
    """Train a model on your own labels."""
    if "options" in options:
        options["options"] = dict(map(_key_and_value, options["options"]))
    return landtrace.train(task, data, output, **options)


@command("protocol", "class_field", "labelled_area", "ignore", *SHARED, answers=True)
def evaluate(
    prediction: Annotated[str, _argument("PREDICTION", "A raster, a vector layer or a folder.")],
    truth: Annotated[str, _argument("TRUTH", "A raster, a vector layer or a folder.")],
    **options: Any,
) -> object:
    """Score a result against the truth."""
    return landtrace.evaluate(prediction, truth, **options)


@command("model", "kind", "task", "labels", "class_field", *SHARED, answers=True)
def inspect(
    paths: Annotated[
        list[str] | None, _argument("PATH", "With none, the bundled models are listed.")
    ] = None,
    **options: Any,
) -> object:
    """Say what landtrace makes of a file, and what would stop a job.

    Takes images, heights, labels, vector layers, data sets and models.
    """
    return landtrace.inspect(*paths or [], **options)


@command(*SHARED)
def export(
    model: Annotated[str, _argument("MODEL", "A bundled model's name, or a model folder.")],
    output: Annotated[str, _output("F.onnx", "The file to write.")],
    **options: Any,
) -> object:
    """Write a model as one ONNX file for GeoDeep and Deepness."""
    return landtrace.export(model, output, **options)


def _key_and_value(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise InputError(f"--option {text} is not a name and a value. Write it like depth=18.")
    return key.strip(), value.strip()
