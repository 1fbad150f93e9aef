"""A model folder."""

from landtrace.jobs.inspection.finding import Finding
from landtrace.model.backends import choose_runtime, load
from landtrace.model.folder import Model


def describe_model(name: str, model: Model) -> Finding:
    """The model's card."""
    card = model.card.model_dump()
    facts = {key: card[key] for key in ("task", "architecture", "options", "bands", "height")}
    facts |= {key: card[key] for key in ("pixel_size_m", "classes", "int8", "scores", "training")}
    facts |= {key: card[key] for key in ("licence", "credits", "limitations")}
    size = sum(path.stat().st_size for path in model.paths)
    return Finding(
        name, "model", facts | {"megabytes": round(size / 1e6, 2), "folder": model.folder}
    )


def check_graphs(model: Model) -> None:
    """Compile the model as a job would, which refuses a damaged graph."""
    for numerics in ("float", "int8") if model.card.int8 else ("float",):
        load(model, choose_runtime(model, "cpu", numerics))
