"""`convert-model bench`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from converter.cli.run import Arch, Kernels, Pad, Resource

Timed = Annotated[str, Argument(metavar="MODEL", help="A model, an output folder or a binary.")]
Sample = Annotated[Path | None, Option("--inputs", metavar="FILE.npz", help="The inputs. Default: generated.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def command(
    model: Timed,
    inputs: Sample = None,
    arch: Arch = None,
    resource: Resource = None,
    kernels: Kernels = None,
    pad: Pad = None,
    rounds: Annotated[int, Option(min=1, metavar="N", help="How often each side has its turn.")] = 5,
    json: Json = False,
    **settings: Any,
) -> None:
    """Time a model, converted if need be, beside its source on onnxruntime."""
    from converter.report.text import console
    from converter.report.timing import as_json, print_bench
    from converter.timing.bench import bench
    from converter.timing.subject import subject

    options = {"arch": arch, "resource": resource, "kernels": kernels, "pad": pad, "plugins": settings["plugins"]}
    with subject(model, inputs, settings) as timed:
        result = bench(timed, options, rounds)
    if json:
        print(as_json("bench", result))
    else:
        print_bench(result, console())
