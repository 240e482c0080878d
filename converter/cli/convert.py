"""`convert-model [convert]`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from converter.cli import options
from converter.export.format import FORMATS

_FORMATS = ", ".join(dict.fromkeys(each.key for each in FORMATS.built_in()))


def command(
    model: options.ModelArgument,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="Default: ./NAME.FORMAT, or ./NAME.fused for ONNX.")
    ] = None,
    emit: Annotated[str, Option(metavar="FORMAT", help=f"{_FORMATS}, or a plugin's.")] = "hlir",
    freeze: options.Freeze = None,
    check: Annotated[bool, Option(help="Compare the written files with the source model.")] = True,
    inputs: options.Inputs = None,
    expect: options.Expect = None,
    atol: options.Atol = None,
    rtol: options.Rtol = None,
    seed: options.Seed = 0,
    kernels: Annotated[bool, Option(help="Check HLIR with native kernels, as `run` does.")] = True,
    html: Annotated[bool, Option("--html", help="Also write report.html into the output folder.")] = False,
    **settings: Any,
) -> int:
    """Convert a model or a folder of them, fuse the blocks and check the result. This is the default command."""
    arguments = dict(locals())
    from converter.frontend import models_in
    from converter.pipeline import convert
    from converter.report.accuracy import showing_progress
    from converter.report.conversion import exit_status, print_conversion, print_summary
    from converter.report.text import console

    arguments |= arguments.pop("settings")
    folder = Path(arguments.pop("model")).expanduser()
    with showing_progress(console(stderr=True)):
        if len(models := models_in(folder)) > 1:
            from converter.pipeline.folders import convert_each

            results = dict(convert_each(folder, models, **arguments))
        else:
            results = {model: (conversion := convert(model, **arguments))}
    if len(results) > 1:
        print_summary(results, console())
    else:
        print_conversion(conversion, console())
    return max(map(exit_status, results.values()))
