"""`convert-model explain`."""

from typing import Annotated, Any

from typer import Option

from converter.cli import options


def command(
    model: options.ModelArgument,
    pass_name: Annotated[str, Option("--pass", metavar="PASS", help="The pass to explain. It is switched on.")],
    scope: Annotated[str | None, Option(metavar="GLOB", help="Only these scopes and what is inside them.")] = None,
    limit: Annotated[int, Option(min=1, metavar="N", help="The most entries of each kind.")] = 10,
    json: Annotated[bool, Option("--json", help="Print JSON, with every entry.")] = False,
    **settings: Any,
) -> None:
    """Show what a pass fused, why it left the rest, and which scopes came nearest."""
    from converter.pipeline import Settings, prepare
    from converter.report import explanation
    from converter.report.text import console

    settings["enable"] = [*(settings["enable"] or ()), pass_name]
    prepared = prepare(model, Settings.of(**settings), explain=pass_name)
    log = explanation.selected(prepared.model, prepared.log, pass_name, scope)
    if json:
        print(explanation.as_json(log))
    else:
        explanation.print_explanation(log, console(), limit)
