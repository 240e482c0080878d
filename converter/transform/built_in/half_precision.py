"""`--precision fp16|bf16`."""

import math
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Literal

from converter.errors import (
    AccuracyError,
    InvalidOptionError,
    ScopeFuseError,
    UnsupportedDataTypeError,
    UnsupportedOpError,
)
from converter.transform import Transform, register_transform

if TYPE_CHECKING:
    from converter.graph import Model, Node, Value
    from converter.graph.data import Data
    from converter.transform.precision.policy import Policy


@register_transform("half_precision")
class HalfPrecision(Transform):
    """y = op(x)  ->  y = Cast(op(Cast(x, half)), float32), where the casts between two such ops cancel"""

    precision: Annotated[Literal["fp16", "bf16"] | None, "Convert a float32 model to this half precision."] = None
    max_error: Annotated[float, "With --precision: how far an output may move, as a share of its norm (0.01)."] = 1e-2
    keep_float32: Annotated[list[str] | None, "With --precision: a scope or glob to leave as it is. Repeatable."] = None

    def apply(self, model: "Model") -> "Model":
        import ml_dtypes
        import numpy as np

        from converter.transform.precision.policy import Policy

        if self.precision is None:
            raise InvalidOptionError("--max-error and --keep-float32 need --precision fp16 or --precision bf16")
        if not 0 < self.max_error < math.inf:
            raise InvalidOptionError(f"--max-error must be a finite number above 0, not {self.max_error}")
        if self.precision == "bf16" and not self.output_format.runs_bfloat16:
            raise UnsupportedDataTypeError("the consumer of this format does not run bfloat16. Use --precision fp16.")
        self._dtype = np.dtype(np.float16 if self.precision == "fp16" else ml_dtypes.bfloat16)
        self._half = self._chosen(model, Policy(model.graph, self._dtype))
        self._weights: dict[Data, Value] = {}
        return super().apply(model)

    def on_node(self, node: "Node", inputs: "list[Value | None]") -> "Sequence[Value] | None":
        from converter.graph import op
        from converter.transform.precision.policy import narrowed_ports

        if node not in self._half:
            return None
        ports = narrowed_ports(node)
        results = self.copy(node, [self._narrowed(x) if x and port in ports else x for port, x in enumerate(inputs)])
        return [op.Cast(y, to="float32") if y.dtype == self._dtype else y for y in results]

    def _narrowed(self, x: "Value") -> "Value":
        from converter.graph import Value, op
        from converter.graph.data import LazyData

        if (data := x.data) is not None:
            narrow = LazyData(self._dtype, data.shape, lambda: data.array().astype(self._dtype), data.steps + 1)
            return self._weights.setdefault(data, Value.of(narrow, x.name))
        if (cast := x.made_by("Cast")) and cast.operands[0].dtype == self._dtype:
            return cast.operands[0]
        return op.Cast(x, to=self._dtype)

    def _chosen(self, model: "Model", policy: "Policy") -> "set[Node]":
        from converter.fusion.exclusion import Exclusions
        from converter.transform.precision.policy import is_product, narrowed_ports
        from converter.transform.precision.rehearsal import Rehearsal
        from converter.transform.precision.search import Search, scope_of

        asked = Exclusions(self.keep_float32 or (), "--keep-float32")
        own = {node for node in policy.nodes if asked.glob_for([node.scope or (node.name,)])}
        asked.require_all_used()
        possible = policy.half_nodes()
        kept = {scope_of(node): "--keep-float32" for node in policy.nodes if node in own and node in possible}
        half, error, runs = policy.half_nodes(own), 0.0, 0
        if any(map(is_product, half)):
            with TemporaryDirectory() as scratch:
                try:
                    candidates = [node for node in policy.nodes if node in possible]
                    rehearsal = Rehearsal(model, candidates, policy.dtype, self.samples, Path(scratch))
                except ScopeFuseError as problem:
                    if problem.exit_status == 2:
                        raise
                    raise UnsupportedOpError(f"--precision must run the model, and cannot: {problem}") from None
                (search := Search(policy, rehearsal, kept)).keep_overflowing()
                error, runs = search.keep_lossy(self.max_error), rehearsal.runs
            if error > self.max_error or not any(map(is_product, half := search.half_nodes())):
                scope, why = next(each for each in reversed(kept.items()))
                raise AccuracyError(
                    f"--max-error {self.max_error:g} cannot be met with any product in {policy.dtype.name}. "
                    f"For one, {scope} is kept because {why}. Allow more error, or leave out --precision."
                )
        else:
            half = set()
        products = [node for node in policy.nodes if is_product(node) and narrowed_ports(node)]
        share = f"{len(half.intersection(products))} of {len(products)} products"
        self.details["precision"] = f"{policy.dtype.name} in {share}, with an error of {error:.1e}, after {runs} runs"
        self.details["kept in float32"] = {scope_of(node): why for node, why in policy.obstacles.items()} | kept
        return half
