"""Writes a plugin that groups some scopes of a model, and their like in its other layers."""

import json
import keyword
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import networkx as nx

from converter.errors import InvalidOptionError, suggestion
from converter.fusion import fuse
from converter.graph.ir import Graph, Model
from converter.scope import Scope, ScopeFusionPassRegistry, ScopeGraph, ScopePathFeature
from converter.scope.inner_nodes import built_in_op
from converter.scope.paths import common_path, without_index

_INCIDENTAL = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
"""Ops whose number depends on the exporter, or on whether the shapes are pinned."""
_PRODUCTS = ("MatMul", "Gemm")
_PREFIX = "[^0-9]*[0-9]+"

_PLUGIN = '''\
"""A ScopeFuse plugin. Use it with: convert-model MODEL --plugin THIS_FILE.py"""

{standard_imports}from converter.scope import (
{imports}
)


@register_scope_fusion_pass()
class Group{title}(ScopeBasePass):
    name = "group_{name}"

    def define_patterns(self):
        # The counts are those after the built-in passes.
        return ScopePattern(
            "{name}",
{features}
        )
{grouping}
    def generate_fusion_result(self, group):
        # A name keeps the matched nodes as the body. Give a @fused_op in its place to state the mathematics.
        return FusionScopesResult("{name}")
'''

_GROUPING = """
    def last_match_scopes_and_ops(self, graph):
        for scope in self.matches:
{prefix}            others = [{sibling} for path in {paths}]
            if all(others):
                yield ScopesResult([scope, *others])
"""


def template(model: Model, names: Sequence[str]) -> str:
    """The text of the plugin. It is tried on `model`, which it rewrites."""
    scopes = _find(model, list(dict.fromkeys("/" + name.strip("/") for name in names)))
    first, *others = scopes
    depth = len(common_path(scope.path for scope in scopes))
    name = _op_name(scopes)
    tails = ["/".join(scope.path[depth:]) for scope in others]
    lead = first.path[depth] if others else ""
    shares_prefix = _prefix(lead) not in ("", lead) and all(_prefix(tail) == _prefix(lead) for tail in tails)
    path = _general_path(first, depth + shares_prefix if others else len(first.path))
    features = [f"ScopePathFeature({_literal(path)})", *_count_features(first, ScopePathFeature(path))]
    levels = len(first.path) - depth
    grouping = _GROUPING.format(
        prefix=f'            layer = re.match(r"{_PREFIX}", scope.path[-{levels}]).group()\n' * shares_prefix,
        sibling=f"scope{'.parent' * levels}.sub_scope({'layer + ' * shares_prefix}path)",
        paths=_literal([tail.removeprefix(_prefix(lead) * shares_prefix) for tail in tails]),
    )
    imports = ["FusionScopesResult", "NodeOpTypeFeature", "ScopeBasePass", "ScopePathFeature", "ScopePattern"]
    imports += [*(["ScopesResult"] if others else []), "register_scope_fusion_pass"]
    text = _PLUGIN.format(
        imports="\n".join(f"    {item}," for item in imports),
        title=name.title().replace("_", ""),
        name=name,
        features="\n".join(f"            {feature}," for feature in features),
        grouping=grouping if others else "",
        standard_imports="import re\n\n" * shares_prefix,
    )
    _require_working(model, text)
    return text


def _find(model: Model, names: list[str]) -> list[Scope]:
    graphs: list[Graph] = [model.graph, *(graph for node in model.graph.walk() for graph in node.subgraphs)]
    trees = [ScopeGraph(graph, model.module_classes).scope_tree for graph in graphs]
    named = [{scope.name: scope for scope in tree.root.all_sub_scopes} for tree in trees]
    known = dict.fromkeys(name for scopes in named for name in scopes)
    for name in names:
        if name not in known:
            raise InvalidOptionError(f"the model has no scope {name!r}. {suggestion(name, known)}")
    # A scope inside another one adds nothing to the group.
    names = [name for name in names if not any(name.startswith(f"{other}/") for other in names)]
    for scopes in named:
        if all(name in scopes for name in names):
            return [scopes[name] for name in names]
    raise InvalidOptionError("these scopes lie in different bodies of an If or a Loop, so they cannot form one group")


def _general_path(scope: Scope, depth: int) -> str:
    """The path from its first repeated part on, with any index allowed in the repeated parts up to `depth`."""
    tree = scope.graph.scope_tree
    lineage = nx.shortest_path(tree.hierarchy, tree.root, scope)[1:]
    repeated = {index: part for index, step in enumerate(lineage[:depth]) if (part := _general_part(step))}
    if len(repeated) > 1:
        # Inside a repeated layer, `ln_1` and `ln_2` are different parts.
        repeated.pop(len(scope.path) - 1, None)
    parts = [repeated.get(index, part) for index, part in enumerate(scope.path)]
    return "/".join(parts[min(repeated, default=0) :])


def _general_part(scope: Scope) -> str | None:
    """`layer.*` or `block*_up`, if a sibling differs from it only by that number."""
    part = scope.path[-1]
    siblings = [other.path[-1] for other in scope.parent.sub_scopes if other is not scope] if scope.parent else []
    if _prefix(part) and part != _prefix(part):
        general = re.sub("[0-9]+", "*", part, count=1)
        if any(re.sub("[0-9]+", "*", other, count=1) == general for other in siblings):
            return general
    if any(without_index(other) == scope.last_name for other in siblings):
        return f"{scope.last_name}.*"
    general = part.rstrip("0123456789") + "*"
    return general if part[-1:].isdigit() and any(o.rstrip("0123456789") + "*" == general for o in siblings) else None


def _prefix(part: str) -> str:
    """Up to the end of its first number: what the parts of one layer share where, as in Keras, it has no scope."""
    return found.group() if (found := re.match(_PREFIX, part)) else ""


def _count_features(scope: Scope, place: ScopePathFeature) -> list[str]:
    def counts(of: Scope) -> Counter[tuple[str, ...]]:
        has_products = any(of.op_counts[op_type] for op_type in _PRODUCTS)
        # A Gemm is a MatMul and an Add.
        skipped = _INCIDENTAL | ({"Add"} if has_products else set())
        telling = [op_type for op_type in of.op_counts.elements() if op_type not in skipped] or of.op_counts.elements()
        return Counter(_PRODUCTS if op_type in _PRODUCTS else (op_type,) for op_type in telling)

    own = counts(scope)
    placed = (counts(other) for other in scope.graph.scope_tree.root.all_sub_scopes if place.match(other))
    alike = [own, *(found for found in placed if found.keys() == own.keys())]
    features = []
    for op_types in sorted(own):
        least, most = min(found[op_types] for found in alike), max(found[op_types] for found in alike)
        number = least if least == most else f"range({least}, {most + 1})"
        features.append(f"NodeOpTypeFeature({_literal(op_types if len(op_types) > 1 else op_types[0])}, {number})")
    return features


def _op_name(scopes: Sequence[Scope]) -> str:
    words = re.findall("[a-z0-9]+", " ".join(dict.fromkeys(scope.last_name for scope in scopes)).lower())
    name = "_".join(words)
    if not name or name[0].isdigit():
        return f"block_{name}".rstrip("_")
    return f"{name}_block" if built_in_op(name) or keyword.iskeyword(name) else name


def _literal(text: str | Sequence[str]) -> str:
    """A Python literal in ASCII, whatever the names hold."""
    if not isinstance(text, str):
        return f"[{', '.join(map(_literal, text))}]"
    return json.dumps(text) if text.isascii() and text.isprintable() else ascii(text)


def _require_working(model: Model, text: str) -> None:
    registry = ScopeFusionPassRegistry()
    with TemporaryDirectory() as folder:
        (path := Path(folder, "template.py")).write_text(text)
        registry.register(path)
    log = fuse(model, registry.select())
    if not log.fusions:
        reason = f": {log.refusals[0].reason}" if log.refusals else ""
        raise InvalidOptionError(f"these scopes cannot form one group{reason}. Add the scopes that lie between them.")
