"""`convert-model compile`."""

from pathlib import Path
from typing import Annotated

import typer

from converter.cli.run import Arch, Kernels, Pipeline, Plugins, Resource, Source


def command(
    program: Source,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="The binary to write.")],
    dim: Annotated[
        list[str] | None, typer.Option(metavar="NAME=1,4,8", help="Sizes of a named dimension. May be repeated.")
    ] = None,
    input_shape: Annotated[
        list[str] | None, typer.Option(metavar='"a:1,3;b:2"', help="One set of input shapes. May be repeated.")
    ] = None,
    inputs: Annotated[
        list[Path] | None, typer.Option(metavar="FILE.npz", help="Compile all that this example runs. May be repeated.")
    ] = None,
    arch: Arch = None,
    resource: Resource = None,
    hlir: Pipeline = None,
    kernels: Kernels = None,
    plugin: Plugins = None,
) -> int:
    """Compile a converted model into one file, for one or several input shapes."""
    from converter.report.text import printable
    from converter.runtime import commands

    commands.require_other_file(output, [program, *(inputs or ())])
    commands.require_absent_or_binary(output)
    requested = []
    if input_shape:
        from converter.pipeline import Settings

        requested = [Settings.of(input_shapes=text).input_shapes for text in input_shape]
    compiled, notices = commands.open_program(
        program, arch=arch, resource=resource, hlir=hlir, kernels=kernels, plugins=plugin
    )
    commands.verify_weights(program)
    shapes = commands.shape_sets(compiled, requested, dim or ()) if requested or dim or not inputs else []
    notices += commands.precompile(compiled, shapes, inputs or ())
    for notice in notices:
        typer.echo(f"note: {printable(notice)}", err=True)
    compiled.save(output)
    size, count = output.stat().st_size / 1e6, len(shapes) + len(inputs or ())
    typer.echo(f"wrote {printable(output)}: {size:,.1f} MB, {compiled.options.arch}, sets of input shapes: {count}")
    return 0
