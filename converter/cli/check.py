"""`convert-model check`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from converter.cli import options


def command(
    model: options.ModelArgument,
    folder: Annotated[Path, Argument(metavar="DIR", help="The output folder that was converted from it.")],
    inputs: options.Inputs = None,
    expect: options.Expect = None,
    samples: Annotated[int, Option(metavar="N", help="How many samples to generate without --inputs.")] = 2,
    seed: options.Seed = 0,
    atol: options.Atol = None,
    rtol: options.Rtol = None,
    plugin: options.Plugins = None,
    arch: Annotated[str, Option(help="What runs HLIR: xla-cpu, iree-cpu, ...")] = "xla-cpu",
    kernels: Annotated[bool, Option(help="Run HLIR with native kernels, as `run` does.")] = True,
    html: Annotated[bool, Option("--html", help="Also write report.html into the folder.")] = False,
    json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
) -> int:
    """Compare an output folder with its source, scope by scope, and name the faulty ones."""
    from converter.accuracy import CheckOptions, Verdict
    from converter.pipeline.checking import check_folder
    from converter.pipeline.conversion import read_samples
    from converter.report.accuracy import print_check, print_json, showing_progress
    from converter.report.text import console

    chosen = CheckOptions(
        read_samples(inputs),
        read_samples(expect),
        samples,
        seed,
        atol,
        rtol,
        target=arch,
        kernels=kernels,
        localise="always",
        accumulate=html or json,
        map_errors=html,
    )
    with showing_progress(console(stderr=True)):
        result = check_folder(
            model, folder, chosen, plugin or (), html=html, sample_files={"inputs": inputs, "expect": expect}
        )
    (print_json if json else print_check)(console(), result)
    return int(result.verdict is Verdict.FAILED)
