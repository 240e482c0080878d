"""Prints functions as MLIR text, without the operations and weights that no result needs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count

from converter.hlir.attributes import Attribute, dictionary_text, identifier, quoted
from converter.hlir.op import Block, Function, Op, Operation

# These have the short form `name %a, %b : type`. The others are printed in MLIR's generic form, which never changes.
_SHORT = frozenset(
    f"stablehlo.{name}"
    for name in (
        *("abs", "add", "and", "convert", "divide", "exponential", "log", "logistic", "maximum", "minimum"),
        *("multiply", "negate", "not", "or", "power", "reshape", "rsqrt", "select", "sqrt", "subtract", "tanh"),
    )
)


def module_text(name: str, attributes: Mapping[str, Attribute], functions: Iterable[Function]) -> str:
    lines = [f"module @{identifier(name)} attributes {dictionary_text(attributes)} {{"]
    for function in functions:
        lines += FunctionPrinter(function).lines(function.name)
    return "\n".join([*lines, "}", ""])


def live_operations(block: Block, live: set[Operation] | None = None) -> set[Operation]:
    """What the block's results need, in its regions too."""
    live = set() if live is None else live
    live.update(result._operation for result in block.results)
    for operation in reversed(block.operations):
        if operation in live or "has_side_effect" in operation.attributes:
            live.add(operation)
            live.update([operand._operation for operand in operation.operands])
            for region in operation.regions:
                live_operations(region, live)
    return live


class FunctionPrinter:
    def __init__(self, function: Function, *, locations: bool = True) -> None:
        self._function = function
        self._locations = locations
        self._live = live_operations(function._body)
        self._names: dict[Operation, str] = {}
        self._results, self._arguments = count(), count()

    def weights(self) -> list[Op]:
        """Those that are used."""
        arguments = self._function._body.arguments
        return [op for op in arguments if "hlir.weight" in op.attributes and op._operation in self._live]

    def lines(self, name: str) -> Iterator[str]:
        function, body = self._function, self._function._body
        arguments = [self._declare(argument) for argument in (*function.inputs, *self.weights())]
        results = [
            f"{result.type.text} {dictionary_text(tags)}".rstrip()
            for result, tags in zip(body.results, function._result_attributes, strict=True)
        ]
        listed = ",".join(f"\n      {text}" for text in arguments) if function.is_public else ", ".join(arguments)
        attributes = f" attributes {dictionary_text(function.attributes)}" if function.attributes else ""
        visibility = "public" if function.is_public else "private"
        yield f"  func.func {visibility} @{identifier(name)}({listed}) -> ({', '.join(results)}){attributes} {{"
        yield from self._block(body, "    ", "return")
        yield "  }"

    def _declare(self, argument: Op) -> str:
        name = self._names[argument._operation] = f"%arg{next(self._arguments)}"
        return f"{name}: {argument.type.text} {dictionary_text(argument.attributes)}".rstrip()

    def _uses(self, values: Sequence[Op]) -> str:
        names = self._names
        return ", ".join(
            [names[v._operation] + (f"#{v._index}" if len(v._operation.types) > 1 else "") for v in values]
        )

    def _block(self, block: Block, indent: str, terminator: str) -> Iterator[str]:
        for operation in block.operations:
            if operation in self._live:
                yield from self._operation(operation, indent)
        returned = f" {self._uses(block.results)} : {_types(block.results)}" if block.results else ""
        yield f"{indent}{terminator}{returned}"

    def _operation(self, operation: Operation, indent: str) -> Iterator[str]:
        name, types, attributes = operation.name, operation.types, operation.attributes
        result = self._names[operation] = f"%{next(self._results)}"
        start = indent + (f"{result} = " if len(types) == 1 else f"{result}:{len(types)} = " if types else "")
        end = f" loc({quoted(operation.location)})" if operation.location and self._locations else ""
        operands = self._uses(operation.operands)
        returned = types[0].text if len(types) == 1 else f"({', '.join(type_.text for type_ in types)})"
        signature = f"({_types(operation.operands)}) -> {returned}"
        if name == "stablehlo.constant":
            yield f"{start}{name}{_listed(attributes, 'value')} {attributes['value'].text}{end}"
        elif name == "stablehlo.composite":
            yield f"{start}{name} {attributes['name'].text} {operands}{_listed(attributes, 'name')} : {signature}{end}"
        elif name in _SHORT:
            uniform = all(op.type.text == returned for op in operation.operands)
            short = uniform and name not in ("stablehlo.reshape", "stablehlo.select")
            yield f"{start}{name} {operands}{_listed(attributes)} : {returned if short else signature}{end}"
        elif not operation.regions:
            yield f'{start}"{name}"({operands}){_listed(attributes)} : {signature}{end}'
        else:
            for index, region in enumerate(operation.regions):
                yield f"{indent}}}, {{" if index else f'{start}"{name}"({operands}) ({{'
                if region.arguments:
                    yield f"{indent}^bb0({', '.join(map(self._declare, region.arguments))}):"
                yield from self._block(region, indent + "  ", "stablehlo.return")
            yield f"{indent}}}){_listed(attributes)} : {signature}{end}"


def _types(values: Sequence[Op]) -> str:
    return ", ".join([value.type.text for value in values])


def _listed(attributes: Mapping[str, Attribute], printed: str = "") -> str:
    rest = {name: attribute for name, attribute in attributes.items() if name != printed}
    return " " + dictionary_text(rest) if rest else ""
