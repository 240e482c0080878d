"""Dispatches to a command, and turns what it raises into a message and an exit status."""

import atexit
import gc
import importlib
import io
import os
import pkgutil
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from converter.cli.flags import plugins_to_ask, with_flags
from converter.errors import ScopeFuseError, reporting_memory
from converter.plugins import IMPORTED
from converter.version import __version__

_DEFAULT_COMMAND = "convert"
_DEBUG = "SCOPEFUSE_DEBUG"


def main(argv: list[str] | None = None) -> int:
    """Runs `convert-model` in this process and returns its exit status."""
    arguments = sys.argv[1:] if argv is None else list(argv)
    if arguments and _is_for_default_command(arguments[0]):
        arguments.insert(0, _DEFAULT_COMMAND)
    try:
        application = typer.main.get_command(_application())
        if (plugins := plugins_to_ask(arguments, application)) is not None:
            application = typer.main.get_command(_application(plugins))
        with reporting_memory():
            application.main(arguments, prog_name="convert-model")
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else 4
    except Exception as error:
        if os.environ.get(_DEBUG):
            raise
        if isinstance(error, ScopeFuseError):
            _complain(str(error))
            return error.exit_status
        _complain(f"{type(error).__name__}: {error}\nThis was not foreseen. Set {_DEBUG}=1 to see where it happened.")
        return 4
    return 0


def run() -> NoReturn:
    """The console script."""
    # So that a terminated conversion removes its unfinished folder, like an interrupted one.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports and graphs make many objects that live to the end, which the default threshold rescans over and over.
    gc.set_threshold(600_000, 20, 100)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows, for one, cannot encode every name.
        sys.stdout.reconfigure(errors="backslashreplace")
    status = None
    # Handlers run in reverse, so this one comes after those that the libraries will add.
    atexit.register(lambda: _leave_at_once(status))
    status = main()
    gc.freeze()
    sys.exit(status)


def _leave_at_once(status: int | None) -> None:
    """Taking the modules apart is a tenth of a small conversion. Only a plugin may need it, to close its files."""
    if status is not None and not IMPORTED:
        with suppress(OSError):
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(status)


def _commands() -> dict[str, Callable[..., int | None]]:
    names = [_DEFAULT_COMMAND, *(module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]))]
    modules = {name: importlib.import_module(f"{__package__}.{name}") for name in names}
    return {name: module.command for name, module in modules.items() if hasattr(module, "command")}


def _application(plugins: Sequence[str] | None = None) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        result_callback=_exit,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    app.callback()(_top_level)
    for name, command in _commands().items():
        app.command(name)(with_flags(command, plugins))
    return app


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"scopefuse {__version__}")
        raise typer.Exit


def _top_level(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Convert an ONNX or TensorFlow model to HLIR or fused ONNX: convert-model MODEL

    See `convert-model convert --help` for its flags. Exit statuses: 0 done, 1 accuracy check failed, 2 bad usage or
    input, 3 unsupported op or type, 4 anything else.
    """


def _exit(status: int | None, **top_level_options: object) -> NoReturn:
    raise typer.Exit(status or 0)


def _is_for_default_command(first: str) -> bool:
    commands = _commands()
    if first in (*commands, "-h", "--help", "--version"):
        return False
    is_mistyped_command = first.isalpha() and get_close_matches(first, commands) and not Path(first).exists()
    return not is_mistyped_command


def _complain(message: str) -> None:
    from converter.report.text import printable

    typer.echo("error: " + "\n".join(map(printable, message.split("\n"))), err=True)
