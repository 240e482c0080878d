"""Reads the scope of a node from its name or from the dynamo exporter's metadata."""

import ast
import re
from collections import Counter
from functools import lru_cache

from onnx import NodeProto

from converter.graph.ir import ScopePath

_NAME_SCOPES = "pkg.torch.onnx.name_scopes"
_CLASS_HIERARCHY = "pkg.torch.onnx.class_hierarchy"
_NO_MODULE = ("_empty_nn_module_stack_from_metadata_hook",)
_CONTRIB_DOMAINS = ("", "com.microsoft")
_NUMBERED = re.compile(r"(.+)_[0-9]+", re.DOTALL)


class ScopeReader:
    """Sees the nodes of one model in order. `module_classes` collects the class of each scope that has one.

    A module that is called again gets a numbered scope, `act_1`. The dynamo exporter does not mark calls at all, and
    TorchScript numbers only the innermost module of each node. So a call counts as new when the nodes have left a
    module and come back with the op that it began with.
    """

    def __init__(self) -> None:
        self.module_classes: dict[ScopePath, str] = {}
        self._previous: ScopePath = ()
        self._openings: dict[ScopePath, tuple[ScopePath, str]] = {}
        self._latest_call: dict[ScopePath, str] = {}
        self._calls: Counter[ScopePath] = Counter()
        self._named: dict[ScopePath, ScopePath] = {}
        # The body of a loop is read several times.
        self._answers: dict[tuple[object, ...], ScopePath] = {}

    def scope_of(self, node: NodeProto, outer: ScopePath) -> ScopePath:
        """`outer` is the scope of the function call or control-flow node that holds it."""
        metadata = {entry.key: entry.value for entry in node.metadata_props if entry.key.startswith("pkg.torch")}
        if (modules := _leading_items(metadata.get(_NAME_SCOPES, ""))) and modules != _NO_MODULE:
            if (key := (outer, modules, node.output[0])) not in self._answers:
                self._answers[key] = self._from_metadata(node, modules, metadata.get(_CLASS_HIERARCHY, ""))
            path = self._answers[key]
        else:
            path = tuple(filter(None, node.name.split("/")[:-1]))
            if node.name.startswith("/"):
                path = self._from_torchscript(node, path)
        return path if path[: len(outer)] == outer else outer + path

    def call_scope(self, node: NodeProto, scope: ScopePath) -> ScopePath:
        """The scope of the nodes that a call, which lies in `scope`, expands to."""
        if (key := (scope, node.name, node.op_type, *node.output)) not in self._answers:
            name = node.name.rpartition("/")[2] or node.op_type
            # A module that was exported as a function is called from its own scope, under the name of its class.
            is_module = scope and name == node.op_type and node.domain not in _CONTRIB_DOMAINS
            path = scope if is_module and scope not in self.module_classes else self._numbered(scope, name)
            self._answers[key], self.module_classes[path] = path, node.op_type
        return self._answers[key]

    def _from_metadata(self, node: NodeProto, modules: tuple[str, ...], hierarchy: str) -> ScopePath:
        path = self._follow(tuple(_local_name(module) for module in modules if module), node.op_type, len(modules))
        depth = 0
        for module, module_class in zip(modules, _leading_items(hierarchy), strict=False):
            depth += bool(module)
            self.module_classes.setdefault(path[:depth], module_class)
        return path

    def _from_torchscript(self, node: NodeProto, written: ScopePath) -> ScopePath:
        """Only a scope that the exporter numbered ever moves: into the new call of a module around it."""
        numbered = _NUMBERED.fullmatch(written[-1]) if written else None
        modules = (*written[:-1], numbered[1]) if numbered else written
        is_repeat = numbered is not None and modules in self._named
        if written not in self._named and is_repeat:
            parent = self._follow(modules, node.op_type, len(modules) - 1)[:-1]
            module = (*parent, modules[-1])
            self._named[written] = written if parent == written[:-1] else self._numbered(parent, modules[-1])
            self._latest_call[module] = self._named[written][-1]
        else:
            self._follow(modules if is_repeat else written, node.op_type, 0)
        return self._named.setdefault(written, written)

    def _follow(self, modules: ScopePath, op_type: str, restart_depth: int) -> ScopePath:
        """The path of the current call of each module. Those down to `restart_depth` may begin a new one."""
        path: ScopePath = ()
        for depth, part in enumerate(modules, 1):
            module = (*path, part)
            opening = modules[depth:], op_type
            is_back = module in self._openings and self._previous[:depth] != modules[:depth]
            if self._openings.setdefault(module, opening) == opening and is_back and depth <= restart_depth:
                self._calls[module] = max(self._calls[module], 1)
                self._latest_call[module] = self._numbered(path, part)[-1]
            path = (*path, self._latest_call.get(module, part))
        self._previous = modules
        return path

    def _numbered(self, parent: ScopePath, name: str) -> ScopePath:
        """`name`, then `name_1`, `name_2`..., passing over any that is another module's."""
        while True:
            earlier = self._calls[(*parent, name)]
            self._calls[(*parent, name)] += 1
            path = (*parent, f"{name}_{earlier}" if earlier else name)
            if not earlier or not (path in self._openings or path in self._named):
                return path


def _leading_items(text: str) -> tuple[str, ...]:
    """The items of a Python list of strings, but the last, which describes the op and not a module."""
    return _items(text.rpartition(", ")[0] + "]") if text else ()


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
