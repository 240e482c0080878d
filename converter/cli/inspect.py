"""`convert-model inspect`."""

from typing import Annotated

from typer import Argument, Option

from converter.cli import options


def command(
    model: Annotated[str, Argument(metavar="MODEL", help="A model, a folder of them, an output folder or a binary.")],
    input_shape: options.InputShapes = None,
    freeze: options.Freeze = None,
    inputs: options.Inputs = None,
    signature: options.Signature = None,
    plugin: options.Plugins = None,
    json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what a model is and whether it will convert, without reading its weights."""
    from converter.pipeline.inspection import inspect
    from converter.report.inspection import as_json, print_inspection
    from converter.report.text import console

    found = inspect(model, inputs, input_shapes=input_shape, freeze=freeze, signature=signature, plugins=plugin)
    if json:
        print(as_json(found))
        return
    for each in found:
        print_inspection(each, console())
