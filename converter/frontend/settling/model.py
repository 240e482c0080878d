"""Copies a model with its lists, ranks and labels settled."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from converter.errors import ScopeFuseError, UnsupportedOpError
from converter.frontend.options import ImportOptions
from converter.frontend.settling.forks import is_fork
from converter.frontend.settling.labels import without_labels
from converter.frontend.settling.ranks import RankSettler
from converter.graph.builder import GraphBuilder
from converter.graph.inference import ShapeError
from converter.graph.ir import Model, Node, Value
from converter.graph.pruning import drop_unread_results
from converter.graph.replay import Replay


def settle(model: Model, options: ImportOptions) -> Model:
    """Without `options.fixed_ranks`, the result has the source's outputs, on every input that the source runs on."""
    model = _with_ranks(model, options)
    return without_labels(model) if options.fixed_ranks else model


def _with_ranks(model: Model, options: ImportOptions) -> Model:
    def is_open(node: Node) -> bool:
        carries_list = node.op_type in ("If", "Loop") and any(value.container for value in node.outputs)
        return is_fork(node) or (carries_list and options.fixed_ranks)

    if not any(map(is_open, model.graph.walk())):
        return model
    settler = RankSettler(fixed_ranks=options.fixed_ranks)
    with GraphBuilder() as builder:
        for value in model.graph.inputs:
            builder.keep(value)
        wanted = _wanted_ranks(model, options)
        try:
            graph = builder.finish(settler.settle(model.graph.nodes, model.graph.outputs, wanted))
        except ShapeError as error:
            # The import found nothing wrong, so this follows from a rank that was chosen here.
            if not options.fixed_ranks:
                return model
            raise UnsupportedOpError(
                f"a rank depends on the sizes of the inputs, and the likeliest does not fit: {error}. "
                "Pin the sizes with --input-shape, or use --emit onnx."
            ) from None
    drop_unread_results(graph)
    names = {name: settler.values.get(value, value) for name, value in model.source_names.items()}
    return replace(model, graph=graph, source_names=names)


def _wanted_ranks(model: Model, options: ImportOptions) -> Sequence[int | None]:
    """The rank of each output on the user's example, or else as the file declares it."""
    types = {info.name: info.type.tensor_type for info in model.header.graph.output} if model.header else {}
    ranks = {name: len(kind.shape.dim) for name, kind in types.items() if kind.HasField("shape")}
    if options.example_shapes and options.fixed_ranks:
        with suppress(ScopeFuseError), GraphBuilder() as builder:

            def pinned(value: Value) -> Value:
                shape = options.example_shapes.get(value.name, value.shape)
                argument = builder.input(value.name, value.dtype, None if shape is None else tuple(shape))
                argument.container = value.container
                return argument

            results = Replay().call(model.graph, list(map(pinned, model.graph.inputs)))
            ranks |= {name: v.rank for name, v in zip(model.output_names, results, strict=True) if v.rank is not None}
    return [ranks.get(name) for name in model.output_names]
