"""Trains the bundled building model in three stages. docs/training.md gives the commands.

teacher: fit the large network. student: fit `compact` to the teacher and the labels.
bundle: store the student in 16 bits, add INT8, and write its card. Only this needs OpenVINO.
"""

import argparse
import os
import shutil
from dataclasses import replace
from pathlib import Path

from landtrace.model.folder import BUNDLED, open_model
from landtrace.nets.stored import load_network
from landtrace.scene.source import Declared
from landtrace.training import design
from landtrace.training.dataset import open_dataset
from landtrace.training.finish import with_card
from landtrace.training.recipes import Recipe
from landtrace.training.run import Run
from landtrace.training.sampling import Pool

PIXEL_SIZE_M = 0.3
# The tiles are between 0.3 and 0.6 m and do not say which, so they are mostly enlarged.
TILE_ZOOM = (0.75, 1.9)
TOWN_ZOOM = (0.65, 1.5)
TOWN_SHARES = {"banepa": 0.11, "zanzibar": 0.06, "kampala": 0.035, "catanduanes": 0.025}
HARSH = Recipe(optimiser="muon", crop=384, colour=0.85, mix=0.5, weight_decay=0.05)
RECIPES = {
    "teacher": replace(HARSH, batch=24, learning_rate=1e-3),
    "student": replace(HARSH, batch=40, learning_rate=3e-3),
}
ORIGIN = {
    "licence": "CC BY 4.0, with the credits; the footprints that it learned from are under ODbL",
    "credits": [
        "794 tiles of a Roboflow Universe building set, CC BY 4.0, by way of "
        "otoua046/lab2-house-segmentaion. The origin of its imagery is unstated.",
        "Banepa, Catanduanes, Kampala and Zanzibar: OpenAerialMap imagery (CC BY 4.0) and "
        "footprints by OpenStreetMap contributors (ODbL), by way of hotosm/fAIr-utilities and "
        "hotosm/fAIr-models.",
        "Encoder: timm/mobilenetv4_conv_small.e2400_r224_in1k. Teacher: facebook/dinov2-small "
        "and timm/resnet18.a1_in1k. All three are under Apache-2.0.",
    ],
    "limitations": [
        "It is made for imagery of 0.1 to 0.6 m seen from straight above.",
        "It draws roofs, so the outline of a tall building leans as its roof does.",
        "It learned shared walls from 2,000 footprints in four towns, and merges terraced "
        "houses whose roofs look alike.",
        "It misses sheds of a few square metres and roofs under trees.",
        "It has seen no labelled snow, and no panchromatic imagery but colour imagery made grey.",
    ],
}


def town_pool(data, name, share):
    town = data / "towns" / name
    labels = town / "footprints.geojson"
    found = open_dataset("buildings", town / "sheets", labels=labels, pixel_size_m=PIXEL_SIZE_M)
    return Pool([*found.train, *found.val], share, TOWN_ZOOM)


def plan(stage, data, work):
    tiles = open_dataset("buildings", data / "buildings", declared=Declared(PIXEL_SIZE_M))
    pools = [Pool(tiles.train, 1 - sum(TOWN_SHARES.values()), TILE_ZOOM)]
    pools += [town_pool(data, name, share) for name, share in TOWN_SHARES.items()]
    if stage == "bundle":
        student = open_model(work / "student")
        recipe = replace(RECIPES["student"], colour=0.6)
        return Run(load_network(student), student.card, recipe, pools, tiles.val, 0, half=True)
    architecture = "teacher" if stage == "teacher" else "compact"
    options = design.choose_options(tiles, architecture, {}, None)
    network, card = design.design(tiles, architecture, options, RECIPES[stage])
    start = design.start_from_pretrained(network, None, may_lack=False)
    card = card.model_copy(update={"training": {"started_from": start}})
    teacher = open_model(work / "teacher") if stage == "student" else None
    return Run(network, card, RECIPES[stage], pools, tiles.val, teacher=teacher, int8=False)


def bundle(model, work):
    """Put the model into the package, with the facts of the runs that made it."""
    teacher, student = (open_model(work / stage).card for stage in RECIPES)
    training = student.training | {
        "data": f"buildings/train and the towns {', '.join(TOWN_SHARES)}; nairobi is left out",
        "teacher": {"steps": teacher.training["steps"], "iou": teacher.scores["iou"]},
    }
    scores = model.card.scores | {"data": f"buildings/val, taken as {PIXEL_SIZE_M} m"}
    model = with_card(model, training=training, scores=scores, **ORIGIN)
    shutil.rmtree(BUNDLED / "buildings", ignore_errors=True)
    (BUNDLED / "buildings").mkdir(parents=True)
    for path in model.paths:
        shutil.copy(path, BUNDLED / "buildings")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=["teacher", "student", "bundle"])
    parser.add_argument("--data", type=Path, required=True, help="holds buildings/ and towns/")
    parser.add_argument("--work", type=Path, required=True, help="holds each stage's model")
    parser.add_argument("--minutes", type=float, help="for the teacher or the student")
    arguments = parser.parse_args()
    if (arguments.stage == "bundle") != (arguments.minutes is None):
        parser.error("give --minutes for the teacher and the student, and not for the bundle")

    run = plan(arguments.stage, arguments.data, arguments.work)
    run = replace(run, minutes=arguments.minutes, threads=os.cpu_count(), memory_mb=32_000)
    folder = arguments.work / arguments.stage
    folder.mkdir(parents=True, exist_ok=True)
    checkpoint = folder.with_suffix(".ckpt")
    model = run.execute(folder, checkpoint, {})
    checkpoint.unlink(missing_ok=True)
    print(model.card.scores, model.card.training)
    if arguments.stage == "bundle":
        bundle(model, arguments.work)


if __name__ == "__main__":
    main()
