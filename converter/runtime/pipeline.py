"""From HLIR text to a plan."""

from collections.abc import Collection

from converter.runtime import mlir
from converter.runtime.native.marking import mark
from converter.runtime.native.packing import pack_weights
from converter.runtime.rewrites.inlining import inline_calls
from converter.runtime.rewrites.transposes import lay_out_kernels
from converter.runtime.signature import Signature
from converter.runtime.stages.cutting import make_plan
from converter.runtime.stages.specialising import guard_divisions
from converter.runtime.stages.steps import Plan


def plan_program(text: str, pipeline: str, marked: Collection[str] | None = None) -> tuple[Signature, Plan]:
    """`marked` is None unless the target has native kernels, and then names the composites that it has one for."""
    with mlir.parsed(text) as module:
        main = mlir.main_function(module)
        signature = Signature.of(main)
        mark(module, marked or ())
        inline_calls(module)
        if pipeline == "default":
            lay_out_kernels(main)
            if marked is not None:
                pack_weights(main, signature.weights)
        mlir.run_passes(module, "cse")
        guard_divisions(main)
        return signature, make_plan(main, signature.weights, prepare_weights=pipeline == "default")
