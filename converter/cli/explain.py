"""`convert-model explain`."""

from typing import Annotated

from typer import Option

from converter.cli import options


def command(
    model: options.ModelArgument,
    pass_name: Annotated[str, Option("--pass", metavar="PASS", help="The pass to explain. It is switched on.")],
    scope: Annotated[str | None, Option(metavar="GLOB", help="Only these scopes and what is inside them.")] = None,
    limit: Annotated[int, Option(min=1, metavar="N", help="The most entries of each kind.")] = 10,
    json: Annotated[bool, Option("--json", help="Print JSON, with every entry.")] = False,
    input_shape: options.InputShape = None,
    in_nodes: options.InNodes = None,
    out_nodes: options.OutNodes = None,
    signature: options.Signature = None,
    plugin: options.Plugins = None,
    enable: options.Enable = None,
    disable: options.Disable = None,
    exclude_scope: options.ExcludeScopes = None,
) -> None:
    """Show what a pass fused, why it left the rest, and which scopes came nearest."""
    from converter.pipeline import Settings, prepare
    from converter.report import explanation
    from converter.report.text import console

    settings = Settings.of(
        input_shapes=input_shape,
        in_nodes=in_nodes,
        out_nodes=out_nodes,
        signature=signature,
        plugins=plugin,
        enable=[*(enable or ()), pass_name],
        disable=disable,
        exclude_scopes=exclude_scope,
    )
    prepared = prepare(model, settings, explain=pass_name)
    log = explanation.selected(prepared.model, prepared.log, pass_name, scope)
    if json:
        print(explanation.as_json(log))
    else:
        explanation.print_explanation(log, console(), limit)
