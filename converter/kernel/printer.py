"""The text dump of a function. It is for reading: there is no parser."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from converter.kernel.ir import Clause, Instruction, Value

_CONTROL_FLOW = ("if", "for", "foreach", "parallel")


def dump(name: str, body: Clause, attributes: Mapping[str, Any], locations: bool) -> str:
    printer = _Printer(locations)
    head = f"func @{name}({printer.declared(body.arguments)}){_attributes(attributes)} {{"
    return "\n".join([head, *printer.clause(body, 1), "}"])


class _Printer:
    """Constants are written where they are used."""

    def __init__(self, locations: bool) -> None:
        self._locations = locations
        self._names: dict[Value, str] = {}
        self._taken: set[str] = set()

    def declared(self, values: Sequence[Value]) -> str:
        for value in values:
            name = re.sub(r"\W", "_", value.name)
            while not name or name in self._taken:
                name = f"{name}.{len(self._taken)}".lstrip(".")
            self._taken.add(name)
            self._names[value] = f"%{name}"
        return ", ".join(f"{self._names[value]}: {value.type}" for value in values)

    def clause(self, clause: Clause, depth: int) -> Iterator[str]:
        for instruction in clause.instructions:
            if instruction.name == "constant":
                self._names[instruction.results[0]] = str(instruction.attributes["value"])
            else:
                yield from self._instruction(instruction, depth)
        if clause.results:
            yield f"{'  ' * depth}yield {self._used(clause.results)}"

    def _instruction(self, instruction: Instruction, depth: int) -> Iterator[str]:
        indent = "  " * depth
        results = f"{self.declared(instruction.results)} = " if instruction.results else ""
        line = f"{indent}{results}{instruction.name} {self._used(instruction.operands)}".rstrip()
        line += _attributes(instruction.attributes)
        place = f"  ; {instruction.location}" if self._locations else ""
        if instruction.name not in _CONTROL_FLOW:
            yield line + place
            return
        first, *others = instruction.clauses
        yield f"{line}{f' as ({self.declared(first.arguments)})' if first.arguments else ''} {{{place}"
        yield from self.clause(first, depth + 1)
        for clause in others:
            if clause.instructions or clause.results:
                yield f"{indent}}} else {{"
                yield from self.clause(clause, depth + 1)
        yield f"{indent}}}"

    def _used(self, values: Sequence[Value]) -> str:
        return ", ".join(self._names[value] for value in values)


def _attributes(attributes: Mapping[str, Any]) -> str:
    return f" {{{', '.join(f'{name}={value!r}' for name, value in attributes.items())}}}" if attributes else ""
