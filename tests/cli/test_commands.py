"""The commands against the real functions and the manual."""

import inspect
import re
import typing
from pathlib import Path

import pytest

import landtrace
from landtrace.cli.app import run
from landtrace.cli.commands import COMMANDS
from landtrace.cli.options import OPTIONS, SHARED

each_command = pytest.mark.parametrize("command", COMMANDS, ids=lambda each: each.call.__name__)


def parameters(function):
    """The names that a function takes, with those of an `Unpack[...]` spelled out."""
    names = set()
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is not parameter.VAR_KEYWORD:
            names.add(name)
        elif typing.get_args(hint := typing.get_type_hints(function)[name]):
            names |= set(typing.get_args(hint)[0].__annotations__)
    return names


def test_every_public_function_has_a_command():
    assert {each.call.__name__ for each in COMMANDS} == set(landtrace.__all__) - {"InputError"}


@each_command
def test_a_command_offers_its_functions_parameters(command):
    name = command.call.__name__
    offered = parameters(command.call) | set(command.options)
    taken = parameters(getattr(landtrace, name))
    # Functions that write no vector layer take `crs` with the other shared keywords.
    assert offered <= taken <= offered | {"crs"}


def test_no_option_is_unused():
    assert {name for each in COMMANDS for name in each.options} | {"json"} == set(OPTIONS)


@each_command
def test_the_manual_names_every_option(command, capsys):
    assert run([command.call.__name__, "--help"]) == 0
    flags = set(re.findall(r"--[a-z][a-z-]+[a-z]", capsys.readouterr().out))
    manual = (Path(__file__).parents[2] / "docs" / "commands.md").read_text(encoding="utf-8")
    assert flags <= set(re.findall(r"--[a-z][a-z-]+[a-z]", manual))


@each_command
def test_every_command_takes_the_shared_options(command):
    assert set(SHARED) <= set(command.options)


def test_land_cover_with_no_model_says_how_to_make_one(capsys):
    assert run(["landcover", "ortho.tif", "-o", "out"]) == 2
    assert "landtrace train landcover" in capsys.readouterr().err


def test_the_help_gives_the_functions_defaults():
    from landtrace.jobs.train import DEFAULT_MINUTES

    threshold = inspect.signature(landtrace.buildings).parameters["threshold"].default
    assert f"Default: {threshold}." in OPTIONS["threshold"].help
    assert f"Default: {DEFAULT_MINUTES}." in OPTIONS["minutes"].help
