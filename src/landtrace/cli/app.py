"""Builds the Typer application from the commands, and runs it."""

import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer

import landtrace
from landtrace.cli import failures, results
from landtrace.cli.commands import COMMANDS, Command
from landtrace.cli.options import OPTIONS
from landtrace.errors import InputError
from landtrace.progress import quietly

INTERRUPTED = 130


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status. Nothing escapes as a traceback."""
    try:
        status = build()(list(arguments) or ["--help"], "landtrace", standalone_mode=False)
    except Exception as error:
        message, status = failures.explain(error)
        print(message, file=sys.stderr)
    if status == INTERRUPTED:
        print("Stopped. Run the same command again to go on from here.", file=sys.stderr)
    return status or 0


def build() -> typer.Typer:
    """The application. Its help is plain text: Rich would take longer to load than all the rest."""
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_landtrace)
    for command in COMMANDS:
        app.command(command.call.__name__, help=command.call.__doc__)(_callback(command))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"landtrace {landtrace.__version__}")
        raise typer.Exit


def _landtrace(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version)
    ] = False,
) -> None:
    """Aerial or satellite imagery in; buildings, land cover and change out.

    Try `landtrace demo`, then `landtrace buildings ortho.tif -o buildings.gpkg`.
    """


def _callback(command: Command) -> Callable[..., None]:
    """The function that Typer calls, with the command's arguments and then its options."""

    def callback(**values: Any) -> None:
        json = values.pop("json")
        quiet = values["quiet"] if "quiet" in command.options else values.pop("quiet")
        given = {name: value for name, value in values.items() if _is_given(value)}
        _refuse_unset_variables(given)
        given |= {name: False for name in given if name in OPTIONS and _is_negative(name)}
        # Some libraries print to stdout, which is kept for the result.
        with quietly(quiet), redirect_stdout(sys.stderr), failures.naming(given.get("output")):
            result = command.call(**given)
        if json:
            print(results.as_json(result), flush=True)
        elif command.answers or not quiet:
            print(results.as_text(result), flush=True)

    signature = inspect.signature(command.call)
    *arguments, _ = signature.parameters.values()
    options = map(_parameter, dict.fromkeys((*command.options, "quiet", "json")))
    callback.__dict__["__signature__"] = signature.replace(parameters=[*arguments, *options])
    return callback


def _refuse_unset_variables(given: dict[str, Any]) -> None:
    """`"$UNSET"` would mean this folder or no heights, and `-o $UNSET` takes the next option."""
    for name, value in given.items():
        if isinstance(value, str) and (value in ("", "-") or value.startswith("--")):
            raise InputError(
                f"{_flag(name) if name in OPTIONS else name.upper()} cannot be {value!r}. "
                "Give it a value, and check that any shell variable is set."
            )


def _is_given(value: object) -> bool:
    return value is not None and value is not False


def _is_negative(name: str) -> bool:
    return _flag(name).startswith("--no-")


def _flag(name: str) -> str:
    return OPTIONS[name].flag or "--" + name.replace("_", "-")


def _parameter(name: str) -> inspect.Parameter:
    option, flag = OPTIONS[name], _flag(name)
    declaration = typer.Option(flag, metavar=option.metavar, help=option.help, show_default=False)
    kind, default = (bool, False) if option.type is bool else (option.type | None, None)
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=default,
        annotation=Annotated[kind, declaration],
    )
