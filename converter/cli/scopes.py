"""`convert-model scopes`."""

from typing import Annotated, Any

from typer import Argument, Option

from converter.cli import options
from converter.errors import InvalidOptionError


def command(
    model: options.ModelArgument,
    more_scopes: Annotated[list[str] | None, Argument(hidden=True, metavar="")] = None,
    template: Annotated[
        list[str] | None, Option(metavar="SCOPE ...", help="Print a plugin that groups these scopes in every layer.")
    ] = None,
    scope: Annotated[str | None, Option(metavar="GLOB", help="Show only these scopes and what is inside them.")] = None,
    op: Annotated[str | None, Option(metavar="TYPE", help="Show only scopes that hold an op of this type.")] = None,
    depth: Annotated[int | None, Option(min=0, metavar="N", help="Show no more than N levels.")] = None,
    expand: Annotated[bool, Option("--expand", help="Show each of several equal layers.")] = False,
    unfused: Annotated[bool, Option("--unfused", help="Show the graph before any pass has run.")] = False,
    json: Annotated[bool, Option("--json", help="Print JSON, with every layer.")] = False,
    **settings: Any,
) -> None:
    """Show the tree of scopes as a plugin sees it, or write a plugin for one of them."""
    from converter.fusion import outline
    from converter.pipeline import Settings, prepare
    from converter.report import scopes
    from converter.report.template import template as plugin_for
    from converter.report.text import console
    from converter.scope import load_passes

    if more_scopes and not template:
        raise InvalidOptionError(f"{more_scopes[0]!r} is one argument too many. Did you mean --template or --scope?")
    if template and (unfused or json):
        raise InvalidOptionError(
            "--template prints Python for the fused graph, so it takes neither --unfused nor --json"
        )
    if unfused:
        settings |= {"enable": None, "disable": list(load_passes(settings["plugins"] or ()).known)}
    prepared = prepare(model, Settings.of(**settings))
    if template:
        print(plugin_for(prepared.model, [*template, *(more_scopes or ())]), end="")
        return
    tree = scopes.filtered(outline(prepared.model, prepared.log), scope, op, depth)
    if json:
        print(scopes.as_json(tree))
    else:
        scopes.print_tree(tree, console(), collapse=not expand)
