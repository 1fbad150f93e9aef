"""Trains the bundled building model in stages. docs/training.md gives the commands.

harsh: fit `compact` under strong augmentation, so that it carries over to other places.
gentle: go on with crops more like real imagery.
plain: go on with crops that are hardly changed at all.
estates: a long run, with fenced yards and worked fields drawn on open ground.
wide: go on with larger crops, so that it has seen wide open ground with no border in sight.
again: a second long run, which moves the weights to another good answer.
coarse, long: two more endings like `wide`, both from `again`, which can run side by side.
bundle: average `estates` and the three endings, store that in 16 bits, add INT8 and the card.
teacher: optional, for a GPU. If it is run first, the other stages learn from it too.
"""

import argparse
import os
import shutil
from dataclasses import replace
from pathlib import Path

import estates

from landtrace.model.folder import DEFAULT_MODEL, open_model
from landtrace.nets.stored import stored_weights
from landtrace.scene.source import Declared
from landtrace.training import design
from landtrace.training.dataset import open_dataset
from landtrace.training.finish import with_card
from landtrace.training.recipes import Recipe
from landtrace.training.run import Run
from landtrace.training.sampling import Pool

PIXEL_SIZE_M = 0.3
TOWN_SHARES = {"banepa": 0.11, "zanzibar": 0.06, "kampala": 0.035, "catanduanes": 0.025}
ESTATE_SHARES = {"estates": 0.1, "wide": 0.2, "again": 0.1, "coarse": 0.2, "long": 0.15}
# A recipe's zoom is the tiles'. They are between 0.3 and 0.6 m and do not say which, so they are
# mostly enlarged. The towns are at a known 0.3 m.
HARSH = Recipe("muon", learning_rate=1.5e-3, weight_decay=0.03, colour=0.6, zoom=(0.75, 1.9))
GENTLE = replace(HARSH, learning_rate=1e-3, colour=0.45, mix=0.1, zoom=(0.85, 1.6))
PLAIN = replace(GENTLE, learning_rate=4e-4, colour=0.25, mix=0, angles=False, zoom=(0.9, 1.3))
ESTATES = replace(GENTLE, learning_rate=1.8e-3, batch=16)
COARSE = replace(GENTLE, learning_rate=5e-4, colour=0.4, crop=384, zoom=(0.8, 1.35))
RECIPES = {
    "teacher": replace(HARSH, learning_rate=1e-3, crop=384),
    "harsh": HARSH,
    "gentle": GENTLE,
    "plain": PLAIN,
    "estates": ESTATES,
    "wide": replace(GENTLE, learning_rate=2.5e-4, colour=0.35, crop=384),
    "again": ESTATES,
    "coarse": COARSE,
    "long": replace(GENTLE, learning_rate=7e-4, crop=384),
    "bundle": PLAIN,
}
TOWN_ZOOMS = {
    HARSH.zoom: (0.65, 1.5),
    GENTLE.zoom: (0.75, 1.35),
    COARSE.zoom: (0.75, 1.35),
    PLAIN.zoom: (0.85, 1.2),
}
STARTS_FROM = {
    "gentle": "harsh",
    "plain": "gentle",
    "estates": "plain",
    "wide": "estates",
    "again": "wide",
    "coarse": "again",
    "long": "again",
}
AVERAGED = ("estates", "wide", "coarse", "long")
SEEDS = {"gentle": 1, "plain": 2, "estates": 3, "wide": 4, "again": 3, "coarse": 4, "long": 5}
FACTS = ("steps", "seconds", "device", "precision", "seed")
ORIGIN = {
    "licence": "CC BY 4.0, with the credits; the footprints that it learned from are under ODbL",
    "credits": [
        "794 tiles of a Roboflow Universe building set, CC BY 4.0, by way of "
        "otoua046/lab2-house-segmentaion. The origin of its imagery is unstated.",
        "Banepa, Catanduanes, Kampala and Zanzibar: OpenAerialMap imagery (CC BY 4.0) and "
        "footprints by OpenStreetMap contributors (ODbL), by way of hotosm/fAIr-utilities and "
        "hotosm/fAIr-models.",
        "The encoder started from timm/mobilenetv4_conv_small.e2400_r224_in1k, Apache-2.0.",
    ],
    "limitations": [
        "It is made for imagery of 0.1 to 0.6 m seen from straight above.",
        "It draws roofs, so the outline of a tall building leans as its roof does.",
        "It learned shared walls from 2,000 footprints in four towns, and merges terraced "
        "houses whose roofs look alike.",
        "It misses sheds of a few square metres and roofs under trees.",
        "It misses some large roofs, and takes some car parks, yards and earthworks for buildings.",
        "It is poor on panchromatic imagery, having seen only colour imagery made grey.",
    ],
}


def town_examples(town):
    labels = town / "footprints.geojson"
    found = open_dataset("buildings", town / "sheets", labels=labels, pixel_size_m=PIXEL_SIZE_M)
    return [*found.train, *found.val]


def averaged(models):
    """Their mean weights and batch-norm statistics. Measuring those again scores lower."""
    weights = [stored_weights(model) for model in models]
    return {name: sum(each[name] for each in weights) / len(weights) for name in weights[0]}


def plan(stage, recipe, data, work):
    tiles = open_dataset("buildings", data / "buildings", declared=Declared(PIXEL_SIZE_M))
    pools = [Pool(tiles.train, 1 - sum(TOWN_SHARES.values()))] + [
        Pool(town_examples(data / "towns" / name), share, TOWN_ZOOMS[recipe.zoom])
        for name, share in TOWN_SHARES.items()
    ]
    if stage in ESTATE_SHARES:
        rural = [each for each in tiles.train if each.counts[1] < 0.08 * sum(each.counts)]
        pools.append(Pool(rural, ESTATE_SHARES[stage], edit=estates.draw))
    architecture = "teacher" if stage == "teacher" else "compact"
    options = design.choose_options(tiles, architecture, {}, None)
    network, card = design.design(tiles, architecture, options, recipe)
    if stage == "bundle":
        network.load_state_dict(averaged([open_model(work / each) for each in AVERAGED]))
    elif stage in STARTS_FROM:
        design.start_from_model(network, card, open_model(work / STARTS_FROM[stage]))
    else:
        design.start_from_pretrained(network, None, may_lack=False)
    run = Run(network, card, recipe, pools, tiles.val, memory_mb=16_000)
    if stage == "bundle":
        return replace(run, steps=0, half=True)
    taught = stage != "teacher" and (work / "teacher").exists()
    teacher = open_model(work / "teacher") if taught else None
    return replace(run, teacher=teacher, int8=False, seed=SEEDS.get(stage, 0))


def bundle(model, work):
    """Put the model into the package, with the facts of the runs that made it."""
    training = {
        "data": f"buildings/train and the towns {', '.join(TOWN_SHARES)}, "
        "with drawn housing estates; nairobi is left out",
        "stages": {
            stage: {fact: open_model(work / stage).card.training[fact] for fact in FACTS}
            for stage in RECIPES
            if stage != "bundle" and (work / stage).exists()
        },
    }
    scores = model.card.scores | {"data": f"buildings/val, taken as {PIXEL_SIZE_M} m"}
    model = with_card(model, scaling="balanced", training=training, scores=scores, **ORIGIN)
    shutil.rmtree(DEFAULT_MODEL, ignore_errors=True)
    DEFAULT_MODEL.mkdir(parents=True)
    for path in model.paths:
        shutil.copy(path, DEFAULT_MODEL)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=RECIPES)
    parser.add_argument("--data", type=Path, required=True, help="holds buildings/ and towns/")
    parser.add_argument("--work", type=Path, required=True, help="holds each stage's model")
    parser.add_argument("--minutes", type=float, help="for every stage but the bundle")
    parser.add_argument("--batch", type=int, help="raise it on a GPU")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    if (arguments.stage == "bundle") != (arguments.minutes is None):
        parser.error("give --minutes for every stage but the bundle")

    recipe = RECIPES[arguments.stage]
    recipe = replace(recipe, batch=arguments.batch or recipe.batch)
    run = plan(arguments.stage, recipe, arguments.data, arguments.work)
    run = replace(run, minutes=arguments.minutes, threads=arguments.threads)
    folder = arguments.work / arguments.stage
    folder.mkdir(parents=True, exist_ok=True)
    checkpoint = folder.with_suffix(".ckpt")
    model = run.execute(folder, checkpoint, {})
    checkpoint.unlink(missing_ok=True)
    print(model.card.scores)
    if arguments.stage == "bundle":
        bundle(model, arguments.work)


if __name__ == "__main__":
    main()
