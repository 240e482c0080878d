"""`convert-model run`."""

from pathlib import Path
from typing import Annotated

import typer

Source = Annotated[Path, typer.Argument(metavar="DIR|FILE", help="An output folder, or a binary from `compile`.")]
Arch = Annotated[str | None, typer.Option(help="The target: xla-cpu, xla-cuda, iree-cpu, ...")]
Resource = Annotated[int | None, typer.Option(metavar="CORES", help="The number of cores to use.")]
Pipeline = Annotated[str | None, typer.Option(metavar="PIPELINE", help="default or plain.")]
Kernels = Annotated[bool | None, typer.Option("--kernels/--no-kernels", help="Run fused ops on native kernels.")]
Pad = Annotated[bool | None, typer.Option("--pad/--no-pad", help="Compile once for many shapes, by padding them.")]
Tf32 = Annotated[bool | None, typer.Option("--tf32/--no-tf32", help="On xla-cuda: allow TensorFloat-32 products.")]
Plugins = Annotated[
    list[str] | None, typer.Option(metavar="FILE_OR_MODULE", help="Adds kernels or targets. Repeatable.")
]


def command(
    program: Source,
    inputs: Annotated[Path | None, typer.Option(metavar="IN.npz", help="The input tensors, by name.")] = None,
    save: Annotated[Path | None, typer.Option(metavar="OUT.npz", help="Where to write the outputs.")] = None,
    repeat: Annotated[int | None, typer.Option(min=1, metavar="N", help="Time N further runs.")] = None,
    arch: Arch = None,
    resource: Resource = None,
    hlir: Pipeline = None,
    kernels: Kernels = None,
    plugin: Plugins = None,
    pad: Pad = None,
    tf32: Tf32 = None,
    device: Annotated[str, typer.Option(help="The device, by index or by name.")] = "0",
    cache: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep compiled code here between runs.")] = None,
    cache_size: Annotated[int | None, typer.Option(min=0, metavar="MB", help="The most that --cache holds.")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Compare the weights with their checksum.")] = False,
) -> int:
    """Run a converted model on given inputs."""
    from converter.report.text import printable
    from converter.runtime import Executor, commands, keep_freed_memory, npz

    if repeat:
        keep_freed_memory()
    given = npz.read_tensors(inputs) if inputs else {}
    if save:
        commands.require_other_file(save, [program, *([inputs] if inputs else [])])
    options = {"arch": arch, "resource": resource, "hlir": hlir, "kernels": kernels, "plugins": plugin, "pad": pad}
    compiled, notices = commands.open_program(program, cache=cache, cache_size=cache_size, tf32=tf32, **options)
    if verify and not commands.verify_weights(program):
        notices.append("the weights have no checksum, so they were not verified")
    if repeat and not inputs and compiled.inputs:
        from converter.timing.subject import completed

        given = dict(completed(compiled.inputs, {}))
        notices.append("the inputs are generated: " + ", ".join(f"{name} {list(x.shape)}" for name, x in given.items()))
    feeds, ignored = commands.split_inputs(given, compiled)
    for notice in notices + ignored:
        typer.echo(f"note: {printable(notice)}", err=True)
    executor = Executor(compiled, device)
    later: list[str] = []
    with commands.noting_obstacles(later):
        outputs = executor.run(feeds)
    if compiled.compilations and not notices and not commands.is_folder(program):
        later.append("the binary had no code for these shapes, so they were compiled now")
    if compiled.native_kernels:
        later.append(f"native kernels ran {', '.join(compiled.native_kernels)}")
    for notice in later:
        typer.echo(f"note: {printable(notice)}", err=True)
    for name, array in outputs.items():
        typer.echo(f"{printable(name)}: {array.dtype}{list(array.shape)}")
    if save:
        npz.write_tensors(save, outputs)
        typer.echo(f"saved to {printable(save)}")
    if repeat:
        typer.echo(f"median latency: {commands.median_latency(lambda: executor.run(feeds), repeat) * 1000:.3f} ms")
    return 0
