"""Every option, written once, under the name of the Python parameter that it fills.

An option that is not given is not passed on, so the Python functions own all the defaults.
Paths stay text, because a URL does not survive `pathlib.Path`.
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Option:
    """An option's type, the word that stands for its value, its help, and its flag if unusual.

    A flag that starts with `--no-` passes False.
    """

    type: Any
    metavar: str | None
    help: str
    flag: str | None = None


def _switch(help: str, flag: str | None = None) -> Option:
    return Option(bool, None, help, flag)


OPTIONS = {
    "model": Option(str, "M", "A model folder or hf://owner/name. Default: the bundled one."),
    "threshold": Option(float, "0..1", "The probability from which a pixel counts. Default: 0.5."),
    "min_area": Option(float, "M2", "Leave out objects smaller than this, in square metres."),
    "square": _switch("Keep outlines as traced instead of squaring them.", "--no-square"),
    "probability": Option(str, "F.tif", "Also write the probabilities to this raster."),
    "crs": Option(str, "CRS", "The vector layer's CRS, such as EPSG:25832."),
    "id_field": Option(str, "NAME", "The field that identifies a footprint. Default: id."),
    "protocol": Option(str, "P", "A named way of scoring, such as a benchmark's."),
    "kind": Option(str, "image|height|labels", "What a raster is. Default: a guess."),
    "task": Option(str, "TASK", "What a data set is for. Default: a guess."),
    # Heights
    "ndsm": Option(str, "F", "Height above ground, on any grid."),
    "dsm": Option(str, "F", "A surface model, on any grid. Without --dtm the ground is estimated."),
    "dtm": Option(str, "F", "The terrain model under the surface model."),
    "dsm_before": Option(str, "F", "The earlier surface model."),
    "dsm_after": Option(str, "F", "The later surface model."),
    # Training
    "labels": Option(str, "F", "Vector or raster labels, when DATA is one scene."),
    "class_field": Option(str, "NAME", "The field of vector labels that holds the class."),
    "labelled_area": Option(str, "F", "Polygons around the ground that is fully labelled."),
    "ignore": Option(list[str], "CODE", "A label that means 'not labelled'. May be repeated."),
    "arch": Option(str, "A", "compact (the default), msfafnet, eusa, mdnnet, dsnet or a baseline."),
    "options": Option(list[str], "K=V", "An option of the network. May be repeated.", "--option"),
    "start_from": Option(str, "M", "Start from this model's weights.", "--from"),
    "encoder_weights": Option(str, "F", "A local file of pretrained weights for the encoder."),
    "teacher": Option(str, "M", "A model whose answers the network also learns from."),
    "minutes": Option(float, "N", "Fit for this many minutes on the clock. Default: 10."),
    "steps": Option(int, "N", "Fit for this many steps."),
    "recipe": Option(str, "NAME", "Follow a paper's schedule, augmentation and loss."),
    "batch": Option(int, "N", "Crops in each step, in place of the recipe's."),
    "crop": Option(int, "PIXELS", "The side of a crop, in place of the recipe's."),
    "seed": Option(int, "N", "The seed of all random choices."),
    "devices": Option(int, "N", "Train on this many GPUs, or CPU processes."),
    # What a file fails to declare
    "pixel_size": Option(float, "METRES", "A pixel's size, for files with no georeferencing."),
    "bands": Option(str, "NAMES", "What the file's bands are, in order: red,green,blue,nir."),
    "input_crs": Option(str, "CRS", "The CRS of files that have none."),
    "nodata": Option(float, "VALUE", "The value that means no data, such as 0 for a black collar."),
    "value_range": Option(str, "LOW,HIGH", "The pixel values that are black and white."),
    "height_unit": Option(str, "UNIT", "The unit of heights that are not metres, such as ft."),
    # Running
    "aoi": Option(str, "AREA", "Work only here: a vector file, or W,S,E,N."),
    "device": Option(str, "D", "Where the network runs: cpu or cuda."),
    "numerics": Option(str, "auto|int8|float", "The arithmetic of the network."),
    "threads": Option(int, "N", "Use at most this many threads. Default: all cores."),
    "memory": Option(str, "SIZE", "Use at most this much memory, such as 800MB or 4GB."),
    "scheduler": Option(str, "ADDRESS", "Run the blocks on this Dask scheduler."),
    "workdir": Option(str, "DIR", "Where work files go. Default: beside the output."),
    "overwrite": _switch("Replace an output that exists. An input is never replaced."),
    "quiet": _switch("Show no progress and no summary."),
    "json": _switch("Print the result as JSON on stdout."),
}

HEIGHTS = ("ndsm", "dsm", "dtm")
SHARED = (
    *("pixel_size", "bands", "input_crs", "nodata", "value_range", "height_unit"),
    *("aoi", "device", "numerics", "threads", "memory", "scheduler", "workdir"),
    *("overwrite", "quiet"),
)
