"""`convert-model compile`."""

from pathlib import Path
from typing import Annotated

import typer

from converter.cli.run import Arch, Kernels, Pad, Pipeline, Plugins, Resource, Source, Tf32
from converter.errors import InvalidOptionError


def command(
    program: Source,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="The binary to write.")],
    dim: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=1,4,8", help="Sizes of a named dimension, or a range: 1~512. May be repeated."),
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
    pad: Pad = None,
    tf32: Tf32 = None,
) -> int:
    """Compile a converted model into one file, for one or several input shapes."""
    from converter.report.text import printable
    from converter.runtime import commands
    from converter.runtime.shape_sets import has_range, shape_sets

    if (are_ranges := has_range(dim or ())) and pad is False:
        raise InvalidOptionError("--dim with a range is served by padding, so it cannot go with --no-pad.")
    commands.require_other_file(output, [program, *(inputs or ())])
    commands.require_absent_or_binary(output)
    requested = []
    if input_shape:
        from converter.pipeline import Settings

        requested = [Settings.of(input_shapes=text).input_shapes for text in input_shape]
    compiled, notices = commands.open_program(
        program,
        arch=arch,
        resource=resource,
        hlir=hlir,
        kernels=kernels,
        plugins=plugin,
        pad=are_ranges or pad,
        tf32=tf32,
    )
    commands.verify_weights(program)
    shapes = shape_sets(compiled, requested, dim or ()) if requested or dim or not inputs else []
    with commands.noting_obstacles(notices):
        notices += commands.precompile(compiled, shapes, inputs or (), are_ranges=are_ranges)
    for notice in notices:
        typer.echo(f"note: {printable(notice)}", err=True)
    compiled.save(output)
    size, count = output.stat().st_size / 1e6, len(shapes) + len(inputs or ())
    typer.echo(f"wrote {printable(output)}: {size:,.1f} MB, {compiled.options.arch}, sets of input shapes: {count}")
    return 0
