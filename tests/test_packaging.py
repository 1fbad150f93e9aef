import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]


def canonical(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported_modules():
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    requirements = [*project["dependencies"], *extras["train"], *extras["cluster"]]
    declared = {*map(canonical, requirements), "distributed"}  # which dask[distributed] brings
    libraries = {name.split(".")[0] for name in imported_modules()}
    libraries -= {*sys.stdlib_module_names, "landtrace"}
    providers = packages_distributions()
    assert {
        name for name in libraries if not declared & {*map(canonical, providers[name])}
    } == set()
