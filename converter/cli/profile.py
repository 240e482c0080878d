"""`convert-model profile`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from converter.cli.bench import Json, Sample, Timed
from converter.cli.run import Arch, Kernels, Pad, Resource


def command(
    model: Timed,
    inputs: Sample = None,
    arch: Arch = None,
    resource: Resource = None,
    kernels: Kernels = None,
    pad: Pad = None,
    runs: Annotated[int, Option(min=1, metavar="N", help="How many runs to take the median of.")] = 7,
    depth: Annotated[int, Option(min=0, metavar="N", help="How many levels of scopes to show.")] = 6,
    trace: Annotated[Path | None, Option(metavar="FILE.json", help="Write one run as a trace for Perfetto.")] = None,
    json: Json = False,
    **settings: Any,
) -> None:
    """Show where the time of a run goes, by scope and by kind of op."""
    from converter.report.text import console
    from converter.report.timing import as_json, print_profile
    from converter.runtime.commands import require_other_file
    from converter.timing.profile import profile
    from converter.timing.subject import subject

    if trace:
        require_other_file(trace, [Path(model), *([inputs] if inputs else [])])
    options = {"arch": arch, "resource": resource, "kernels": kernels, "pad": pad, "plugins": settings["plugins"]}
    with subject(model, inputs, settings) as timed:
        result = profile(timed, options, runs, trace)
    if json:
        print(as_json("profile", result))
    else:
        print_profile(result, console(), depth)
