"""Branches, loops, calls and composites. Bodies are Python functions, which may read the values around them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from converter import dims
from converter.dims import Dim, Size
from converter.hlir.attributes import Attribute, dialect_attribute, identifier
from converter.hlir.builder import active_builder, emit, emit_many, fresh_dimension, note_carrier, region, reject
from converter.hlir.op import Block, Function, Op
from converter.hlir.shapes import assume_shape, like
from converter.hlir.sizes import PREDICATE, constant, is_readable
from converter.hlir.types import Type, merge_shapes

Body = Callable[..., Sequence[Op]]


def if_(condition: Op, if_true: Body, if_false: Body) -> list[Op]:
    """The results of one branch. The branches must agree in element types and ranks, and may differ in sizes."""
    if condition.type != PREDICATE:
        reject("if_", [condition], "the condition must be a bool scalar")
    first, second = branches = [region([], body, captures=True) for body in (if_true, if_false)]
    if [(op.dtype, op.rank) for op in first.results] != [(op.dtype, op.rank) for op in second.results]:
        reject("if_", [condition], f"one branch gives {_types(first.results)}, the other {_types(second.results)}")
    types = [
        like(a, [m if m == n and is_readable(m) else fresh_dimension() for m, n in zip(a.shape, b.shape, strict=True)])
        for a, b in zip(first.results, second.results, strict=True)
    ]
    builder = active_builder()
    for branch in branches:
        with builder._inside(builder._function, branch):
            branch.results = list(map(_loosen, branch.results, types))
    return _emit_opaque("if", [condition], types, branches)


def while_(
    condition: Callable[..., Op], body: Body, initial: Sequence[Op], *, varying: Collection[tuple[int, int]] = ()
) -> list[Op]:
    """Replaces the values by `body(*values)` while `condition(*values)` holds.

    Shapes stay as they are, but for the (index of value, axis) pairs in `varying`.
    """

    def carried_types() -> list[Type]:
        return [
            like(op, [fresh_dimension() if (index, axis) in varying else size for axis, size in enumerate(op.shape)])
            for index, op in enumerate(initial)
        ]

    def step(*values: Op) -> list[Op]:
        results = list(body(*values))
        if [(op.dtype, op.rank) for op in results] != [(op.dtype, op.rank) for op in values] or any(
            merge_shapes(op.shape, type_.shape) is None for op, type_ in zip(results, types, strict=True)
        ):
            reject("while_", values, f"the body returns {_types(results)}")
        return list(map(_loosen, results, types))

    types = carried_types()
    regions = [region(types, condition, captures=True), region(types, step, captures=True)]
    if _types(regions[0].results) != [PREDICATE]:
        reject("while_", initial, "the condition must return a bool scalar")
    return _emit_opaque("while", list(map(_loosen, initial, types)), carried_types(), regions)


def for_(count: Op | Size, body: Body, initial: Sequence[Op]) -> list[Op]:
    """Replaces the values by `body(index, *values)`, for each int64 index below `count`."""
    counted = [constant(0), *initial]
    return while_(lambda index, *_: index < count, lambda i, *values: [i + 1, *body(i, *values)], counted)[1:]


def call(function: Function, *operands: Op) -> list[Op]:
    return _emit_opaque("func.call", *_bind(function, operands), callee=_reference(function))


def composite(
    name: str, decomposition: Function, operands: Sequence[Op], attributes: Mapping[str, Any] | None = None
) -> list[Op]:
    """One op, named like "hlir.gelu", that a back end may replace by its own kernel or by a call to `decomposition`."""
    if "." not in name.strip("."):
        reject("composite", operands, f"the name {name!r} needs a namespace, as in 'hlir.gelu'")
    given = {"composite_attributes": attributes or {}, "decomposition": _reference(decomposition)}
    return _emit_opaque("composite", *_bind(decomposition, operands), name=name, **given)


def custom_call(target: str, operands: Sequence[Op], types: Sequence[Type], **attributes: Any) -> list[Op]:
    """Calls a function registered with XLA's foreign function interface, which receives the attributes."""
    version = Attribute.integer(4, 32)
    return _emit_opaque(
        "custom_call", operands, types, call_target_name=target, api_version=version, backend_config=attributes
    )


def assert_(condition: Op, message: str) -> None:
    """Makes specialisation fail with the message unless a bool scalar is true. A static module cannot hold this."""
    # A number in braces would stand for an operand.
    text = message.replace("{", "(").replace("}", ")")
    emit_many(
        "custom_call", [condition], [], call_target_name="shape_assertion", has_side_effect=True, error_message=text
    )


def make_tuple(*members: Op) -> Op:
    if any(member.type.is_dynamic for member in members):
        reject("make_tuple", members, "shape refinement cannot see into tuples, so their members must be static")
    return emit("tuple", members, Type.tuple_of(*_types(members)))


def tuple_element(x: Op, index: int) -> Op:
    if not 0 <= index < len(members := x.type.members or ()):
        reject("tuple_element", [x], f"it has no member {index}")
    return emit("get_tuple_element", [x], members[index], index=Attribute.integer(index, 32))


def _types(values: Sequence[Op]) -> list[Type]:
    return [value.type for value in values]


def _reference(function: Function) -> Attribute:
    return dialect_attribute(function.name, f"@{identifier(function.name)}")


def _loosen(x: Op, type_: Type) -> Op:
    """`x`, printed with exactly this type, which its own must be compatible with."""
    if x.type.text != type_.text:
        x = assume_shape(
            x, [own if isinstance(size, Dim) else size for own, size in zip(x.shape, type_.shape, strict=True)]
        )
    return x if x.type.text == type_.text else emit("convert", [x], type_)


def _bind(function: Function, operands: Sequence[Op]) -> tuple[list[Op], list[Type]]:
    """The operands as the function takes them, and its result types in the caller's dimensions."""
    wanted = _types(function.inputs)
    if active_builder().functions.get(function.name) is not function or function.name == "main":
        reject(function.name, operands, "only a finished function of this module, other than main, can be called")
    if len(operands) != len(wanted) or any(
        op.dtype != type_.dtype or merge_shapes(op.shape, type_.shape) is None
        for op, type_ in zip(operands, wanted, strict=True)
    ):
        reject(function.name, operands, f"it takes {wanted}")
    sizes = {
        str(type_.shape[axis]): op.shape[axis]
        for op, type_ in zip(operands, wanted, strict=True)
        for axis in type_.dynamic_dimensions
    }

    def outer(size: Size) -> Size:
        known = dims.substitute(size, sizes) if all(s.name in sizes for s in dims.symbols(size)) else None
        return known if known is not None and isinstance(known, Dim) == isinstance(size, Dim) else fresh_dimension()

    results = [like(op, [*map(outer, op.shape)]) for op in function.outputs]
    return list(map(_loosen, operands, wanted)), results


def _emit_opaque(
    kind: str, operands: Sequence[Op], types: Sequence[Type], regions: Sequence[Block] = (), /, **attributes: Any
) -> list[Op]:
    """Adds an op whose results may have dimensions that nothing before it has."""
    results = emit_many(kind, operands, types, regions, **attributes)
    for result in results:
        if not all(map(is_readable, result.shape)):
            note_carrier(result)
    return results
