"""The networks by name, and their options."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, Literal, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

# PyTorch reads this as it loads. Left alone, its idle threads spin for milliseconds, on the cores
# that the crop loader needs.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")

from landtrace.errors import InputError
from landtrace.nets.base import Network, Ports
from landtrace.nets.baselines import FCN, ResNetDecoder, UNet
from landtrace.nets.compact import Compact
from landtrace.nets.dsnet import DSNet
from landtrace.nets.fc_change import FCEarlyFusion, FCSiamConc, FCSiamDiff
from landtrace.nets.mdnnet import MDNNet
from landtrace.nets.msfafnet import EUSA, MSFAFNet
from landtrace.nets.teacher import Teacher

NETWORKS: dict[str, Callable[..., Network]] = {
    "compact": Compact,
    "msfafnet": MSFAFNet,
    "eusa": EUSA,
    "mdnnet": MDNNet,
    "dsnet": DSNet,
    "fcn": FCN,
    "resnet-decoder": ResNetDecoder,
    "unet": UNet,
    "fc-ef": FCEarlyFusion,
    "fc-siam-conc": FCSiamConc,
    "fc-siam-diff": FCSiamDiff,
    "teacher": Teacher,
}
"""Each takes `Ports`. Its keyword-only parameters are its options."""

READS_HEIGHT = frozenset({"compact", "msfafnet", "unet"})
"""The others train on the imagery alone of a data set that also holds heights."""


def build(architecture: str, ports: Ports, options: Mapping[str, Any] | None = None) -> Network:
    """A network with fresh weights; `encoders.load_pretrained` fills its encoders."""
    checked = check_options(architecture, options or {})
    return NETWORKS[architecture](ports, **checked)


def check_options(architecture: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Every option of the architecture, typed: those given (as text or values), else defaults."""
    parameters = _parameters(architecture)
    for name in options:
        if name not in parameters:
            known = f"Its options are {', '.join(parameters)}" if parameters else "It takes none"
            raise InputError(f"The architecture {architecture} has no option {name!r}. {known}.")
    return {
        name: _convert(architecture, parameter, options.get(name, parameter.default))
        for name, parameter in parameters.items()
    }


def _parameters(architecture: str) -> dict[str, inspect.Parameter]:
    if architecture not in NETWORKS:
        raise InputError(
            f"There is no architecture {architecture!r}. Choose one of {', '.join(NETWORKS)}."
        )
    parameters = inspect.signature(NETWORKS[architecture]).parameters
    return {name: each for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY}


def _convert(architecture: str, parameter: inspect.Parameter, value: Any) -> Any:
    kind = parameter.annotation
    if get_origin(kind) is Literal:
        for choice in get_args(kind):
            if str(choice).lower() == str(value).lower():
                return choice
        fix = f"Choose one of {', '.join(map(str, get_args(kind)))}"
    else:
        try:
            return TypeAdapter(kind).validate_python(value)
        except ValidationError as error:
            fix = "Choose true or false" if kind is bool else error.errors()[0]["msg"]
    raise InputError(f"The option {parameter.name} of {architecture} cannot be {value!r}. {fix}.")
