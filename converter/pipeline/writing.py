"""The last stages: the chosen transforms, then the output format."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from itertools import dropwhile
from pathlib import Path
from typing import Any

from converter.accuracy.options import SourceRun
from converter.errors import InternalError, InvalidOptionError, LibraryLoadError, ScopeFuseError, suggestion
from converter.export.format import FORMATS, Runner, options_of
from converter.graph.ir import Model
from converter.plugins import BUILT_IN, Extension, describe
from converter.scope import PassSet
from converter.transform.base import TRANSFORMS


class Writer:
    """Writes a fused model, or any part of it, in one way, and opens what it wrote."""

    def __init__(
        self,
        emit: str,
        passes: PassSet,
        options: Mapping[str, Any] | None = None,
        samples: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        self.emit, self._plugins, options = emit, passes.others, options or {}
        self.details: dict[str, Any] = {}
        *transforms, output_format = _chosen(emit, options, passes.others)
        self._steps: dict[Extension, Any] = {}
        for each in (*transforms, output_format):
            with _blaming(each):
                step = self._steps[each] = each.item(**_arguments(each, options))
            step.lowerings, step.samples, step.details = passes.lowerings, samples, self.details
            step.plugins, step.output_format = passes.others, output_format.item
        self.fixed_ranks: bool = output_format.item.fixed_ranks
        self.rtol: float | None = max((step.rtol for step in self._steps.values() if step.rtol), default=None)
        bounds = (step.max_error for step in self._steps.values() if step.max_error)
        self.max_error: float | None = max(bounds, default=None)

    def write(self, model: Model, folder: Path) -> None:
        for each, step in self._steps.items():
            with _blaming(each):
                model = step.write(model, folder) if each.point == FORMATS else step.apply(model)

    def recall(self, model: Model) -> None:
        """For a folder that was written earlier: shows the model to the transforms that learn from the whole of it."""
        transforms = list(self._steps.items())[:-1]
        for each, step in reversed(list(dropwhile(lambda pair: pair[1].for_parts, reversed(transforms)))):
            with _blaming(each):
                model = step.apply(model)

    def for_parts(self) -> "Writer":
        writer = copy(self)
        writer._steps = {each: step for each, step in self._steps.items() if each.point == FORMATS or step.for_parts}
        return writer

    def choose_samples(self, run: SourceRun) -> None:
        for each, transform in list(self._steps.items())[:-1]:
            with _blaming(each):
                transform.choose_samples(run)

    def open(self, folder: Path, **compile_options: Any) -> Runner:
        """The runner has the inputs and outputs of the model that was given to `write`."""
        *transforms, (found, output_format) = self._steps.items()
        with _blaming(found):
            runner = output_format.open(folder, **{"plugins": self._plugins} | compile_options)
        for each, transform in reversed(transforms):
            runner = transform.adapt(runner._replace(run=_blaming(found)(runner.run)))
            found = each
        return runner._replace(run=_blaming(found)(runner.run))


def _chosen(emit: str, options: Mapping[str, Any], plugins: Sequence[Extension]) -> list[Extension]:
    formats, transforms = FORMATS.by_name(plugins), TRANSFORMS.by_name(plugins)
    if emit not in formats:
        raise InvalidOptionError(f"--emit: there is no format {emit!r}. {suggestion(emit, formats)}")

    def steps(name: str) -> list[Extension]:
        if missing := [wanted for wanted in formats[name].item.transforms if wanted not in transforms]:
            raise InvalidOptionError(f"the format {name!r} needs the transform {missing[0]!r}, which no plugin has")
        free = (each for each in transforms.values() if not each.item.for_formats)
        asked = [each for each in free if not (own := options_of(each.item)) or own.keys() & options.keys()]
        return [*dict.fromkeys([*asked, *map(transforms.__getitem__, formats[name].item.transforms)]), formats[name]]

    for option in options:
        if not any(option in options_of(each.item) for each in steps(emit)):
            others = [name for name in formats if any(option in options_of(each.item) for each in steps(name))]
            need = f"--emit {' or '.join(others)}" if others else "a plugin that has this option"
            raise InvalidOptionError(f"--{option.replace('_', '-')} needs {need}")
    return steps(emit)


def _arguments(step: Extension, options: Mapping[str, Any]) -> dict[str, Any]:
    if not (given := {name: own for name, own in options_of(step.item).items() if name in options}):
        return {}
    from pydantic import TypeAdapter, ValidationError

    try:
        return {name: TypeAdapter(own.annotation).validate_python(options[name]) for name, own in given.items()}
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidOptionError(f"{step.key} cannot take {problem['input']!r}: {problem['msg']}") from None


@contextmanager
def _blaming(step: Extension) -> Iterator[None]:
    """A plugin's mistake is reported with its name and line."""
    try:
        yield
    except (ScopeFuseError, OSError, MemoryError):
        raise
    except ImportError as error:
        raise LibraryLoadError(f"{step.key} needs a library that does not load: {error}") from error
    except Exception as error:
        if step.origin == BUILT_IN:
            raise
        raise InternalError(f"{step.key} ({step.origin}) failed: {describe(error)}") from error
