from landtrace.scene.classes import LandClass
from landtrace.scene.palettes import default_color
from landtrace.scene.usual_colours import with_usual_colours


def colours(*names, **given):
    classes = [
        LandClass(n, name, given.get(name, default_color(n))) for n, name in enumerate(names)
    ]
    return {each.name: bytes.fromhex(each.color[1:]) for each in with_usual_colours(classes)}


def test_known_names_get_their_usual_colours_and_all_stay_apart():
    found = colours("Car", "Buildings", "low_vegetation", "Forest", "Open water", "river", "street")
    strongest = {name: "rgb"[rgb.index(max(rgb))] for name, rgb in found.items()}
    assert [strongest[name] for name in list(found)[1:5]] == ["r", "g", "g", "b"]
    assert len(set(found.values())) == len(found)


def test_the_users_colours_and_unknown_names_stay():
    found = colours("class 1", "water", water="#123456")
    assert [f"#{rgb.hex()}" for rgb in found.values()] == [default_color(0), "#123456"]
