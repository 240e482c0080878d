"""`convert-model passes`."""

from typing import Annotated

from typer import Option

from converter.cli import options


def command(
    plugin: options.Plugins = None,
    enable: options.Enable = None,
    disable: options.Disable = None,
    json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the passes in the order in which they run, with their origin, state and patterns."""
    from converter.pipeline import Settings
    from converter.report import passes
    from converter.report.text import console
    from converter.scope import load_passes

    settings = Settings.of(plugins=plugin, enable=enable, disable=disable)
    pass_set = load_passes(settings.plugins, settings.enable, settings.disable)
    if json:
        print(passes.as_json(pass_set))
    else:
        passes.print_passes(pass_set, console())
