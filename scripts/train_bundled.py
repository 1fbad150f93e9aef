"""Trains the bundled building model in stages. docs/training.md gives the commands.

harsh: fit `compact` under strong augmentation, so that it carries over to other places.
gentle: go on with crops more like real imagery.
plain: go on with crops that are hardly changed at all.
estates: a long run, with fenced yards and worked fields drawn on open ground.
wide: go on with larger crops, so that it has seen wide open ground with no border in sight.
again: a second long run, which moves the weights to another good answer.
coarse, long: two more endings like `wide`, both from `again`, which can run side by side.
average: the mean of `estates` and the three endings.
covers: teach that mean drawn cloud, water, snow and sand, and nothing else.
bundle: go 60% of the way from the mean to that, store it in 16 bits, add INT8 and the card.
teacher: optional, for a GPU. If it is run first, the other stages learn from it too.
"""

import argparse
import os
import shutil
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import estates
import hardening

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
ESTATE_SHARES = {
    "estates": 0.1,
    "wide": 0.2,
    "again": 0.1,
    "coarse": 0.2,
    "long": 0.15,
    "covers": 0.12,
}
# A recipe's zoom is the tiles'. They are between 0.3 and 0.6 m and do not say which, so they are
# mostly enlarged. The towns are at a known 0.3 m.
HARSH = Recipe("muon", learning_rate=1.5e-3, weight_decay=0.03, colour=0.6, zoom=(0.75, 1.9))
GENTLE = replace(HARSH, learning_rate=1e-3, colour=0.45, mix=0.1, zoom=(0.85, 1.6))
PLAIN = replace(GENTLE, learning_rate=4e-4, colour=0.25, mix=0, angles=False, zoom=(0.9, 1.3))
ESTATES = replace(GENTLE, learning_rate=1.8e-3, batch=16)
COARSE = replace(GENTLE, learning_rate=5e-4, colour=0.4, crop=384, zoom=(0.8, 1.35))
COVERS = replace(GENTLE, learning_rate=7e-5, weight_decay=0, colour=0.4, mix=0, crop=352, batch=4)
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
    "average": PLAIN,
    "covers": COVERS,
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
    "covers": "average",
    "bundle": "covers",
}
# These stages fit nothing. `covers` alone would miss many roofs that are burnt out to white.
AVERAGED = {
    "average": {"estates": 0.25, "wide": 0.25, "coarse": 0.25, "long": 0.25},
    "bundle": {"average": 0.4, "covers": 0.6},
}
SEEDS = {
    "gentle": 1,
    "plain": 2,
    "estates": 3,
    "wide": 4,
    "again": 3,
    "coarse": 4,
    "long": 5,
    "covers": 6,
}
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
        "It learned cloud, water and snow from drawn pictures, and still takes some small clouds "
        "for roofs.",
        "It is poor on panchromatic imagery, having seen only colour imagery made grey.",
    ],
}


def town_examples(town):
    labels = town / "footprints.geojson"
    found = open_dataset("buildings", town / "sheets", labels=labels, pixel_size_m=PIXEL_SIZE_M)
    return [*found.train, *found.val]


def averaged(shares, work):
    """Their mean weights and batch-norm statistics. Measuring those again scores lower."""
    parts = [(stored_weights(open_model(work / stage)), shares[stage]) for stage in shares]
    return {name: sum(own[name].float() * share for own, share in parts) for name in parts[0][0]}


def plan(stage, recipe, data, work):
    tiles = open_dataset("buildings", data / "buildings", declared=Declared(PIXEL_SIZE_M))
    pools = [Pool(tiles.train, 1 - sum(TOWN_SHARES.values()))] + [
        Pool(town_examples(data / "towns" / name), share, TOWN_ZOOMS[recipe.zoom])
        for name, share in TOWN_SHARES.items()
    ]
    if stage in ESTATE_SHARES:
        rural = [each for each in tiles.train if each.counts[1] < 0.08 * sum(each.counts)]
        pools.append(Pool(rural, ESTATE_SHARES[stage], edit=estates.draw))
    if stage == "covers":  # Enlarged roofs are as wide and as smooth as a cover.
        built_up = [each for each in tiles.train if each.counts[1] > 0.25 * sum(each.counts)]
        pools.append(Pool(built_up, 0.08, (1.5, 2.5)))
    architecture = "teacher" if stage == "teacher" else "compact"
    options = design.choose_options(tiles, architecture, {}, None)
    network, card = design.design(tiles, architecture, options, recipe)
    if stage in AVERAGED:
        network.load_state_dict(averaged(AVERAGED[stage], work))
    elif stage in STARTS_FROM:
        design.start_from_model(network, card, open_model(work / STARTS_FROM[stage]))
    else:
        design.start_from_pretrained(network, None, may_lack=False)
    run = Run(network, card, recipe, pools, tiles.val, memory_mb=16_000)
    if stage in AVERAGED:
        return replace(run, steps=0, half=stage == "bundle", int8=stage == "bundle")
    taught = stage not in ("teacher", "covers") and (work / "teacher").exists()
    teacher = open_model(work / "teacher") if taught else None
    return replace(run, teacher=teacher, int8=False, seed=SEEDS.get(stage, 0))


def stages(stage, work):
    """The facts of the runs that went into a stage."""
    if stage != "average":
        return open_model(work / STARTS_FROM[stage]).card.training["stages"]
    before = takewhile(lambda each: each != stage, RECIPES)
    cards = {each: open_model(work / each).card for each in before if (work / each).exists()}
    return {each: {fact: card.training[fact] for fact in FACTS} for each, card in cards.items()}


def bundle(model):
    """Put the model into the package."""
    training = {
        "data": f"buildings/train and the towns {', '.join(TOWN_SHARES)}, with drawn housing "
        "estates, cloud, water, snow and sand; nairobi is left out",
        "stages": model.card.training["stages"],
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
    parser.add_argument("--minutes", type=float, help="for every stage that fits")
    parser.add_argument("--batch", type=int, help="raise it on a GPU")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    stage, work = arguments.stage, arguments.work
    if (stage in AVERAGED) != (arguments.minutes is None):
        parser.error(f"give --minutes for every stage but {' and '.join(AVERAGED)}")

    recipe = replace(RECIPES[stage], batch=arguments.batch or RECIPES[stage].batch)
    run = plan(stage, recipe, arguments.data, work)
    run = replace(run, minutes=arguments.minutes, threads=arguments.threads)
    folder, checkpoint = work / stage, work / f"{stage}.ckpt"
    folder.mkdir(parents=True, exist_ok=True)
    if stage == "covers":
        hardening.harden(run, checkpoint)  # The run then finds its checkpoint complete.
    model = run.execute(folder, checkpoint, {})
    checkpoint.unlink(missing_ok=True)
    print(model.card.scores)
    if stage in ("covers", *AVERAGED):
        facts = {fact: model.card.training[fact] for fact in FACTS}
        runs = stages(stage, work) | ({} if stage in AVERAGED else {stage: facts})
        model = with_card(model, training=model.card.training | {"stages": runs})
    if stage == "bundle":
        bundle(model)


if __name__ == "__main__":
    main()
