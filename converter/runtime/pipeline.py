"""From HLIR text to a plan."""

from converter.runtime import mlir
from converter.runtime.inlining import inline_calls
from converter.runtime.layouts import lay_out_kernels
from converter.runtime.plan import Plan
from converter.runtime.signature import Signature
from converter.runtime.specialise import guard_divisions
from converter.runtime.staging import make_plan


def plan_program(text: str, pipeline: str) -> tuple[Signature, Plan]:
    with mlir.parsed(text) as module:
        main = mlir.main_function(module)
        signature = Signature.of(main)
        inline_calls(module)
        if pipeline == "default":
            lay_out_kernels(main)
        mlir.run_passes(module, "cse")
        guard_divisions(main)
        return signature, make_plan(main, signature.weights, prepare_weights=pipeline == "default")
