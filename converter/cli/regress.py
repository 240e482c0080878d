"""`convert-model regress`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    suite: Annotated[Path, Argument(metavar="SUITE.toml|FOLDER", help="A suite file, or a folder of models.")],
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="For the results. Default: ./NAME.results.")
    ] = None,
    baseline: Annotated[Path | None, Option(metavar="FILE", help="Default: NAME.baseline.json by the suite.")] = None,
    update_baseline: Annotated[bool, Option("--update-baseline", help="Make these results the baseline.")] = False,
    resume: Annotated[bool, Option("--resume", help="Keep the results that an interrupted run saved.")] = False,
    jobs: Annotated[int, Option("-j", "--jobs", min=1, metavar="N", help="How many models to run at once.")] = 1,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on the workers of a Dask cluster.")] = None,
    html: Annotated[bool, Option("--html", help="Also write report.html, with every block compared.")] = False,
) -> int:
    """Convert and check a suite of models, and say what got worse, and where."""
    from converter.regression.run import RunOptions, run_suite
    from converter.report.text import console

    options = RunOptions(output, baseline, update_baseline, resume, jobs, scheduler, html)
    return 0 if run_suite(suite, options, console()) else 1
