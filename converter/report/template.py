"""Writes a plugin for some scopes of a model and their like in its other layers, or for a suggested block."""

import json
import keyword
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import networkx as nx

from converter.errors import InvalidOptionError, suggestion
from converter.fused import QUANTIZED
from converter.fusion import fuse
from converter.graph.ir import Model
from converter.graph.names import unique_name
from converter.plugins import BUILT_IN
from converter.report.suggestions.blocks import block_of
from converter.report.suggestions.ranking import Suggestion, scope_graphs, suggestions
from converter.report.suggestions.source import Source
from converter.scope import Scope, ScopeFusionPassRegistry, ScopePathFeature
from converter.scope.inner_nodes import built_in_op
from converter.scope.paths import common_path, without_index

_INCIDENTAL = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
"""Ops whose number depends on the exporter, or on whether the shapes are pinned."""
_PRODUCTS = ("MatMul", "Gemm")
_IMPORTED = ("fused", "fused_op", "group", "op", "register_scope_fusion_pass", "self")
"""The names that a plugin's text uses for other things."""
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
    if len(names) == 1 and re.fullmatch(r"@\w+", names[0]):
        return _for_suggestion(model, names[0][1:])
    scopes = _find(model, list(dict.fromkeys("/" + name.strip("/") for name in names)))
    name = _op_name(" ".join(dict.fromkeys(scope.last_name for scope in scopes)), model)
    texts = [*(_formula(scopes[0], name) if len(scopes) == 1 else ()), _grouping(scopes, name)]
    return _first_working(model, texts, "these scopes cannot form one group{}. Add the scopes that lie between them.")


def named_suggestions(model: Model) -> list[Suggestion]:
    """Each has a name of its own, by which `template` finds it again."""
    found, taken = suggestions(model), dict[str, int]()
    for each in found:
        each.name = unique_name(_op_name(each.name, model), taken, "_")
    return found


def _for_suggestion(model: Model, name: str) -> str:
    found = {each.name: each for each in named_suggestions(model)}
    if name not in found:
        hint = suggestion(f"@{name}", [f"@{known}" for known in found])
        raise InvalidOptionError(f"--suggest, with the same flags, lists no block @{name}. {hint}")
    sources = found[name].source, Source(found[name].instances[:1], as_formula=False)
    return _first_working(model, [source.plugin(name) for source in sources], "this block cannot be fused{}.")


def _formula(scope: Scope, name: str) -> Iterator[str]:
    """A plugin with the scope's formula, if it is plain arithmetic, and spelled alike in every layer."""
    if (own := block_of(scope.graph, scope.members)) and own.is_formula and not all(n.is_fused for n in own.members):
        place = ScopePathFeature(path := _general_path(scope, len(scope.path)))
        placed = (other for other in scope.graph.scope_tree.root.all_sub_scopes if place.match(other))
        blocks = [block_of(scope.graph, other.members) for other in placed if other.op_counts == scope.op_counts]
        if len(alike := [block for block in blocks if block and block.structure == own.structure]) == len(blocks):
            yield Source([own, *alike]).plugin(name, f"ScopePathFeature({_literal(path)})")


def _grouping(scopes: Sequence[Scope], name: str) -> str:
    first, *others = scopes
    depth = len(common_path(scope.path for scope in scopes))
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
    return _PLUGIN.format(
        imports="\n".join(f"    {item}," for item in imports),
        title=name.title().replace("_", ""),
        name=name,
        features="\n".join(f"            {feature}," for feature in features),
        grouping=grouping if others else "",
        standard_imports="import re\n\n" * shares_prefix,
    )


def _find(model: Model, names: list[str]) -> list[Scope]:
    *bodies, main = scope_graphs(model)
    trees = [graph.scope_tree for graph in (main, *bodies)]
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


def _op_name(words: str, model: Model) -> str:
    name = "_".join(re.findall("[a-z0-9]+", words.lower()))
    if not name or name[0].isdigit():
        return f"block_{name}".rstrip("_")
    is_used = name in _IMPORTED or any(node.op_type == name for node in model.graph.walk())
    return f"{name}_block" if is_used or built_in_op(name) or keyword.iskeyword(name) else name


def _literal(text: str | Sequence[str]) -> str:
    """A Python literal in ASCII, whatever the names hold."""
    if not isinstance(text, str):
        return f"[{', '.join(map(_literal, text))}]"
    return json.dumps(text) if text.isascii() and text.isprintable() else ascii(text)


def _first_working(model: Model, texts: Sequence[str], failure: str) -> str:
    is_quantised = any(node.definition in QUANTIZED for node in model.graph.walk())
    for text in texts:
        if is_quantised:
            # The text describes the model with its quantised products fused, which by default comes after plugins.
            text = re.sub("^    name = .*", r'\g<0>\n    after = "quantized"', text, count=1, flags=re.MULTILINE)
        registry = ScopeFusionPassRegistry()
        registry.load_built_in()
        with TemporaryDirectory() as folder:
            (path := Path(folder, "template.py")).write_text(text)
            registry.register(path)
        passes = registry.select()
        passes.passes = [each for each in passes.passes if passes.known[each.name].origin != BUILT_IN]
        if (log := fuse(model, passes)).fusions:
            return text
    raise InvalidOptionError(failure.format(f": {log.refusals[0].reason}" if log.refusals else ""))
