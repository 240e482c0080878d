"""Fits one use of a composite to a kernel: the buffers that it gets, and the true sizes of those with padding."""

import itertools
from typing import NamedTuple

from jaxlib.mlir import ir

from converter.kernel import Function
from converter.kernel.attachment import AttachedKernel, Views
from converter.runtime.native.marking import Use, is_padded
from converter.runtime.native.ports import Port, operand_port, result_port

# The true sizes in a probe: a small batch, and lengths that fill more than a block and end inside one.
_PROBED_BATCH, _PROBED_LENGTHS = 2, (37, 70, 5, 19)


class Fit(NamedTuple):
    """All that a kernel's code depends on. It is the same for every bucket of a padded program."""

    operands: tuple[Port, ...]
    results: tuple[Port, ...]
    sizes: tuple[int, ...] = ()
    """The true sizes of a probe."""
    pasts: tuple[tuple[int, int], ...] = ()
    """The operands that come in two parts, each with its axis. Their first parts follow the other operands."""

    def build(self, kernel: AttachedKernel, use: Use) -> Function | None:
        names = use.operand_names and (*use.operand_names, *(f"past_{use.operand_names[at]}" for at, _ in self.pasts))
        written, read = ([port.memref for port in ports] for ports in (self.results, self.operands))
        views = Views(len(self.sizes), [port.view for port in (*self.operands, *self.results)]) if self.sizes else None
        return kernel.build(written, read, names, use.attributes, views)

    def whole_operands(self) -> list[Port]:
        """As the op's decomposition takes them."""
        whole = list(self.operands[: len(self.operands) - len(self.pasts)])
        for (at, axis), past in zip(self.pasts, self.operands[len(whole) :], strict=True):
            shape = list(whole[at].shape)
            shape[axis] += past.shape[axis]
            whole[at] = whole[at]._replace(shape=tuple(shape))
        return whole


class Fitted(NamedTuple):
    fit: Fit
    values: list[ir.Value]
    places: list[int]
    """Where the kernel's true sizes are in the stage's vector of them."""


def fits(kernel: AttachedKernel, use: Use) -> list[Fitted]:
    """The ways to try, the best first."""
    if not is_padded(use.places):
        return [_on_bounds(kernel, use, use.operands)]
    ways = [] if use.depends_on_true_sizes() else [_on_bounds(kernel, use, use.operands)]
    if not kernel.padded:
        return ways
    names = use.operand_names or ()
    joins = {at: axis for at, axis in use.joins.items() if names and kernel.takes(f"past_{names[at]}")}
    return [*([_on_true_sizes(kernel, use, joins)] if joins else []), _on_true_sizes(kernel, use, {}), *ways]


def _on_bounds(kernel: AttachedKernel, use: Use, operands: list[ir.Value]) -> Fitted:
    found = [operand_port(value, kernel.strided) for value in operands]
    results = (result_port(value, kernel.strided) for value in use.marker.results[: len(use.decomposed)])
    return Fitted(Fit(tuple(port for port, _ in found), tuple(results)), [value for _, value in found], [])


def _on_true_sizes(kernel: AttachedKernel, use: Use, joins: dict[int, int]) -> Fitted:
    count = len(use.decomposed)
    # Positions among the marker's operands.
    read = [use.parts[at][1] if at in joins else count + at for at in range(len(use.operands))]
    read += [use.parts[at][0] for at in joins]
    (operands, results, *_), values, _ = _on_bounds(kernel, use, [use.marker.operands[at] for at in read])

    probed: dict[int, int] = {}
    lengths = itertools.cycle(_PROBED_LENGTHS)
    for at in (*read, *range(count)):
        for axis, place in enumerate(use.places[at]):
            if place >= 0 and place not in probed:
                probed[place] = next(lengths) if axis or len(use.places[at]) < 3 else _PROBED_BATCH
    for at, axis in joins.items():
        parts = ((use.places[part][axis], use.marker.operands[part].type.shape[axis]) for part in use.parts[at])
        probed[use.places[count + at][axis]] = sum(probed.get(place, size) for place, size in parts)
    places = list(probed)

    def trimmed(port: Port, at: int) -> Port:
        own = use.places[at]
        padded = tuple(places.index(place) if place >= 0 else None for place in own)
        shape = tuple(probed.get(place, size) for place, size in zip(own, port.shape, strict=True))
        return port._replace(shape=shape, padded=padded) if max(own, default=-1) >= 0 else port

    ports = tuple(map(trimmed, operands, read)), tuple(map(trimmed, results, range(count)))
    return Fitted(Fit(*ports, tuple(probed.values()), tuple(joins.items())), values, places)
