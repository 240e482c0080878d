"""The public names, their parameters and the commands' flags. Run as a module, it adds new ones to surface.txt.

A module is public if it has `__members__`. Its public names are those of its `__all__`, and `__members__` lists the
public members of each class: `__init__` is the constructor, and `check.verdict` a member of the field `check`. A class
also has those of its public bases, and an Enum has all of its own.
"""

import dis
import importlib
import inspect
import re
from enum import Enum
from pathlib import Path
from typing import get_args, get_type_hints

import typer

from converter.cli.app import _application
from tests.support import ROOT

LISTING = Path(__file__).with_name("surface.txt")


def public_modules():
    files = (file for file in ROOT.glob("converter/**/*.py") if re.search(rb"^__members__", file.read_bytes(), re.M))
    names = (".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__") for file in files)
    return [importlib.import_module(name) for name in names]


def surface():
    """The parameters of each declared name, as `a b= * c=`, or None."""
    modules, found = public_modules(), {}
    declared = {getattr(m, name): text.split() for m in modules for name, text in m.__members__.items()}
    for module in modules:
        assert module.__members__.keys() <= {*module.__all__}
        for name in module.__all__:
            item, path = getattr(module, name), f"{module.__name__}.{name}"
            is_class = inspect.isclass(item) and not get_args(item)
            found[path] = parameters(item) if not is_class or "__init__" in declared.get(item, ()) else None
            if is_class:
                own = item.__members__ if issubclass(item, Enum) else ()
                for member in {*own, *(each for base in item.__mro__ for each in declared.get(base, ()))} - {
                    "__init__"
                }:
                    found[f"{path}.{member}"] = parameters(member_of(item, member))
    top = typer.main.get_command(_application())
    for name, command in {"": top, **top.commands}.items():
        flags = (flag for option in command.params for flag in (*option.opts, *option.secondary_opts))
        found |= {" ".join(f"convert-model {name} {flag}".split()): None for flag in ("", *flags) if flag[:1] in "-"}
    return found


def member_of(cls, member):
    field, dot, rest = member.partition(".")
    assert hasattr(cls, field) or field in members(cls), f"{cls.__name__} declares {field}, and does not have it"
    if not dot:
        return getattr(cls, field, None)
    hint = get_type_hints(cls)[field]
    return member_of(next(iter(get_args(hint)), hint), rest)


def members(cls):
    own = [base for base in cls.__mro__ if base.__module__.startswith("converter")]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    constructors = (vars(base).get("__init__") for base in own)
    names.update(name for each in constructors if inspect.isfunction(each) for name in _stored_by(each))
    return sorted(name for name in names if not name.startswith("_"))


def _stored_by(function):
    return (step.argval for step in dis.get_instructions(function) if step.opname == "STORE_ATTR")


def parameters(item):
    is_own = callable(item) and getattr(item, "__module__", "").startswith(("converter", "onnx"))
    if not is_own or (inspect.isclass(item) and issubclass(item, Enum | Exception) and "__init__" not in vars(item)):
        return None
    words = []
    for each in inspect.signature(item).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        words.append(stars + each.name + ("" if each.default is each.empty else "="))
    return " ".join(word for word in words if word != "self" and not word.startswith("_"))


def accepts_every_call(old, new):
    """Whether parameters may have changed so: optional ones were added, or required ones became optional."""
    if old is None or new is None:
        return old is None
    (old_positional, old_all), (new_positional, new_all) = (
        (text.partition("*")[0].replace("=", "").split(), set(text.split()) - {"*"}) for text in (old, new)
    )
    keeps_order = new_positional[: len(old_positional)] == old_positional
    keeps_all = all(word in new_all or f"{word}=" in new_all for word in old_all)
    return keeps_order and keeps_all and all(word[0] == "*" or word[-1] == "=" for word in new_all - old_all)


def listed():
    lines = (line.partition("(") for line in LISTING.read_text().splitlines())
    return {name: rest.removesuffix(")") if bracket else None for name, bracket, rest in lines}


if __name__ == "__main__":
    old, new = listed(), surface()
    kept = old | {name: given for name, given in new.items() if accepts_every_call(old.get(name), given)}
    LISTING.write_text(
        "".join(f"{name}{'' if kept[name] is None else f'({kept[name]})'}\n" for name in sorted(kept)), newline="\n"
    )
