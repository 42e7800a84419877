"""Resolve the keys that name a space's code: `trainable` or `command`, and `model`."""

from pathlib import Path

from searchlab.provenance.source import Source
from searchlab.space.document import SpaceDocument
from searchlab.space.schema import Space
from searchlab.trainable.arguments import normalize_name
from searchlab.trainable.command import Command
from searchlab.trainable.spec import TrainableSpec


def load_trainable(document: SpaceDocument, space: Space, source: Source | None) -> tuple[Source, TrainableSpec]:
    """If `source` is given, use it in place of the code that `space` names."""
    key = "command" if space.command else "trainable"
    if not source:
        with document.locate_errors(key):
            source = _resolve_source(document, space)
        if space.model:
            with document.locate_errors("model"):
                source = source.add_model(Source.from_reference(space.model, document.directory, document.code))
                source.load_model_class()
    with document.locate_errors(key):
        spec = source.load_spec()
    if space.model and not spec.is_program:
        raise document.make_error(["model"], f"{spec.name} is a class, so it names its own `Model`. Remove this key.")
    if not space.epochs and not spec.is_program:
        raise document.make_error(["epochs"], "this key is missing. Add it: the maximum number of epochs in a trial.")
    if source.command:
        _check_ranges(document, space, spec)
    return source, spec


def _resolve_source(document: SpaceDocument, space: Space) -> Source:
    if not space.command:
        return Source.from_reference(str(space.trainable), document.directory, document.code)
    command = Command(space.command, space.metric_patterns)
    param_names = [*space.params, *(name for values in space.start for name in values)]
    command.check_macros(param_names, has_epochs=bool(space.epochs))
    return Source.from_command(command, [document.directory.resolve(), Path.cwd()])


def _check_ranges(document: SpaceDocument, space: Space, spec: TrainableSpec) -> None:
    """A command declares no types, so integer bounds mean integers: `low: 0, high: 1` would try only 0 and 1."""
    for name, param in space.searched.items():
        option = spec.cls.options.get(normalize_name(name))
        if option and option.is_float and type(param.low) is type(param.high) is int and not param.step:
            message = (
                f"{option.flag} is a float, but integer bounds would search only integers. Write low: {param.low}.0"
            )
            raise document.make_error(["params", name], f"{message}, or add `step: 1`.")
