"""Reads the scope of a node from its name or from the dynamo exporter's metadata."""

import ast
from functools import lru_cache

from onnx import NodeProto

from converter.graph.ir import ScopePath

_NAME_SCOPES = "pkg.torch.onnx.name_scopes"
_CLASS_HIERARCHY = "pkg.torch.onnx.class_hierarchy"


class ScopeReader:
    """Sees the nodes of one model in order. `module_classes` collects the class of each scope that has one."""

    def __init__(self) -> None:
        self.module_classes: dict[ScopePath, str] = {}
        self._calls: dict[ScopePath, int] = {}

    def scope_of(self, node: NodeProto, outer: ScopePath) -> ScopePath:
        """`outer` is the scope of the function call or control-flow node that holds it."""
        metadata = {entry.key: entry.value for entry in node.metadata_props if entry.key.startswith("pkg.torch")}
        if modules := _leading_items(metadata.get(_NAME_SCOPES, "")):
            path: ScopePath = ()
            classes = _leading_items(metadata.get(_CLASS_HIERARCHY, ""))
            for depth, module in enumerate(modules):
                path += (_local_name(module),) if module else ()
                if depth < len(classes):
                    self.module_classes.setdefault(path, classes[depth])
        else:
            path = tuple(filter(None, node.name.split("/")[:-1]))
        return path if path[: len(outer)] == outer else outer + path

    def call_scope(self, node: NodeProto, scope: ScopePath) -> ScopePath:
        """The scope of the nodes that a call, which lies in `scope`, expands to."""
        path = (*scope, node.name.rpartition("/")[2] or node.op_type)
        earlier = self._calls[path] = self._calls.get(path, -1) + 1
        path = (*scope, f"{path[-1]}_{earlier}") if earlier else path
        self.module_classes[path] = node.op_type
        return path


def _leading_items(text: str) -> tuple[str, ...]:
    """The items of a Python list of strings, but the last, which describes the op and not a module."""
    return _items(text.rpartition(", ")[0] + "]")


@lru_cache(maxsize=4096)
def _items(text: str) -> tuple[str, ...]:
    try:
        return tuple(map(str, ast.literal_eval(text)))
    except (SyntaxError, ValueError, TypeError, RecursionError):
        return ()


def _local_name(module: str) -> str:
    """`encoder.layer.0` is `layer.0`, as the TorchScript exporter writes it."""
    atoms = module.split(".")
    first = max((index for index, atom in enumerate(atoms) if not atom.isdigit()), default=0)
    return ".".join(atoms[first:])
