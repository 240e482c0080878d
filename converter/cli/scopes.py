"""`convert-model scopes`."""

from collections.abc import Iterator
from typing import Annotated, Any, get_args

from typer import Argument, Option

from converter.cli import options
from converter.errors import InvalidOptionError


def command(
    model: options.ModelArgument,
    more_scopes: Annotated[list[str] | None, Argument(hidden=True, metavar="")] = None,
    template: Annotated[
        list[str] | None,
        Option(metavar="SCOPE ...", help="Print a plugin for these scopes in every layer, or for a suggested @BLOCK."),
    ] = None,
    suggest: Annotated[bool, Option("--suggest", help="List the blocks that repeat and are still unfused.")] = False,
    scope: Annotated[str | None, Option(metavar="GLOB", help="Show only these scopes and what is inside them.")] = None,
    op: Annotated[str | None, Option(metavar="TYPE", help="Show only scopes that hold an op of this type.")] = None,
    depth: Annotated[int | None, Option(min=0, metavar="N", help="Show no more than N levels.")] = None,
    expand: Annotated[bool, Option("--expand", help="Show each of several equal layers.")] = False,
    unfused: Annotated[bool, Option("--unfused", help="Show the graph before any pass has run.")] = False,
    json: Annotated[bool, Option("--json", help="Print JSON, with every layer.")] = False,
    **settings: Any,
) -> None:
    """Show the tree of scopes as a plugin sees it, suggest what else to fuse, or write a plugin for it."""
    from converter.fusion import outline
    from converter.pipeline import Settings, prepare
    from converter.report import scopes
    from converter.report.suggestions import listing
    from converter.report.template import named_suggestions
    from converter.report.template import template as plugin_for
    from converter.report.text import console
    from converter.scope import load_passes

    if more_scopes and not template:
        raise InvalidOptionError(f"{more_scopes[0]!r} is one argument too many. Did you mean --template or --scope?")
    if template and (unfused or json):
        raise InvalidOptionError(
            "--template prints Python for the fused graph, so it takes neither --unfused nor --json"
        )
    if suggest and (template or unfused or scope or op or depth is not None or expand):
        raise InvalidOptionError("--suggest looks at the whole fused graph. Of the tree's flags it takes only --json.")
    if unfused:
        settings |= {"enable": None, "disable": list(load_passes(settings["plugins"] or ()).known)}
    prepared = prepare(model, Settings.of(**settings))
    if template:
        print(plugin_for(prepared.model, [*template, *(more_scopes or ())]), end="")
        return
    if suggest:
        found, again = named_suggestions(prepared.model), ["convert-model", "scopes", model, *_flags(settings)]
        if json:
            print(listing.as_json(found, again))
        else:
            listing.print_suggestions(found, again, console())
        return
    tree = scopes.filtered(outline(prepared.model, prepared.log), scope, op, depth)
    if json:
        print(scopes.as_json(tree))
    else:
        scopes.print_tree(tree, console(), collapse=not expand)


def _flags(settings: dict[str, Any]) -> Iterator[str]:
    """The model's flags as they were typed."""
    for name, annotation in options.ModelFlags.__annotations__.items():
        # In an annotation, typer takes an option's first spelling for its default.
        spelling = get_args(annotation)[1].default
        flag = spelling if isinstance(spelling, str) else f"--{name.replace('_', '-')}"
        given = settings[name] or []
        for value in given if isinstance(given, list) else [given]:
            yield from (flag, str(value))
