"""Gives a command the flags that it does not spell out: those of the model, and of transforms and formats."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from itertools import chain, pairwise
from typing import Annotated, Any, get_args, get_origin

from typer import Option

from converter.cli.options import ModelFlags
from converter.export.format import FORMATS, options_of
from converter.plugins import load
from converter.transform.base import TRANSFORMS


def with_flags(command: Callable[..., Any], plugins: Sequence[str] | None) -> Callable[..., Any]:
    """Fills in `**settings`. With `--emit` come the flags of the built-in steps or, given `plugins`, of all."""
    own = dict(inspect.signature(command).parameters)
    if not own.pop("settings", None):
        return command
    for name, annotation in ModelFlags.__annotations__.items():
        own[name] = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
    if "emit" in own:
        given = [each for plugin in dict.fromkeys(plugins or ()) for each in load(plugin)]
        found = [point.built_in() if plugins is None else point.find(given) for point in (TRANSFORMS, FORMATS)]
        own |= {name: _flag(option) for each in chain(*found) for name, option in options_of(each.item).items()}
    extended = update_wrapper(partial(command), command)
    vars(extended)["__signature__"] = inspect.Signature([*own.values()])
    return extended


def plugins_to_ask(arguments: Sequence[str], application: Any) -> list[str] | None:
    """None unless the arguments need flags that the application lacks, as asking runs each plugin once more."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    plugins = [name for flag, name in pairwise(words) if flag == "--plugin"]
    options = (option for command in application.commands.values() for option in command.params)
    known = {"--version", *(flag for option in options for flag in (*option.opts, *option.secondary_opts))}
    unknown = {word for word in words if word.startswith("--") or word == "-h"} - known
    return plugins if unknown - (set() if plugins else {"-h", "--help"}) else None


def _flag(option: inspect.Parameter) -> inspect.Parameter:
    """Its default is None, so that only what was typed counts as given."""
    is_described = get_origin(option.annotation) is Annotated
    kind, text, *_ = get_args(option.annotation) if is_described else (option.annotation, "")
    flag = Option(f"--{option.name.replace('_', '-')}", help=text)
    return option.replace(annotation=Annotated[kind | None, flag], default=None)
