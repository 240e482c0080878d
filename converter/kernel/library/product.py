"""Products with packed weights: dense layers, and convolutions with the channels last.

Both are a matrix of rows by depth times the weights. A convolution's row is the window of one output position, and is
gathered only a block at a time. All sizes are arguments, so one piece of code serves every layer with its epilogue.
"""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

from converter import kernel as k
from converter.kernel import Function, Memref, Number, machine
from converter.kernel.arithmetic import Size
from converter.kernel.library.epilogue import Epilogue
from converter.kernel.shared import Shared
from converter.kernel.types import Type
from converter.windows import Window

# A block of weights of this depth stays in the first-level cache, and the rows and sums in the second.
_MOST_DEPTH, _MOST_ROWS, _MOST_COLUMNS = 256, 96, 384
_LINE = 16
"""Elements in a cache line."""
_UNROLLED = 4
# The extra line keeps the rows out of each other's cache sets.
_SUMS = (_MOST_ROWS, _MOST_COLUMNS + _LINE)
# What a task costs beyond its products, in rows and columns, and the share of one that the last thread runs alone.
_FETCHING_ROWS, _GATHERING_COLUMNS, _STRAGGLING = 4, 10, 0.5


class Patches(NamedTuple):
    """Where the rows lie in an input of [images, lines, elements], whose lines hold the channels of each pixel in turn.

    A window is `tall` by `wide` runs of `run` adjacent elements. Steps and offsets count lines and elements.
    """

    down: Size
    across: Size
    """Windows in each direction."""
    tall: Size
    wide: Size
    run: Size
    step_down: Size
    step_across: Size
    """Between windows."""
    gap_down: Size
    gap_across: Size
    """Between the runs of a window."""
    top: Size
    left: Size
    """Padding."""
    groups: Size
    """Each has its own share of the columns, and reads one run of each pixel."""

    @classmethod
    def of(cls, down: Window, across: Window, channels: int, groups: int) -> "Patches":
        # Without dilation and groups, all that a window reads of a line is adjacent.
        runs = 1 if across.dilation == groups == 1 else across.taps
        return cls(
            down=down.positions,
            across=across.positions,
            tall=down.taps,
            wide=runs,
            run=across.taps // runs * channels // groups,
            step_down=down.stride,
            step_across=across.stride * channels,
            gap_down=down.dilation,
            gap_across=across.dilation * channels,
            top=down.low,
            left=across.low * channels,
            groups=groups,
        )


def packed_shape(depth: int, columns: int, groups: int) -> tuple[int, int, int, int]:
    """[blocks of depth, panels of columns, depth of a block, columns of a panel]: the order in which they are read.

    Each group starts a new panel.
    """
    blocks, lanes = _parts(depth, _MOST_DEPTH), _tile(machine.host_unit())[1]
    return blocks, groups * _parts(columns // groups, lanes), _parts(depth, blocks), lanes


class Rows(NamedTuple):
    """The rows to compute. They lie in bands, between which the result has padding."""

    total: Size
    band: Size
    pitch: Size
    """From the start of one band to that of the next."""


def settings(patches: Patches, rows: int, columns: int, threads: int) -> list[int]:
    """The kernel's first argument: the patches, the rows, and the rows and panels of a task."""
    task = _task_size(rows, columns // patches.groups, patches.groups, threads, machine.host_unit())
    return [*patches, *Rows(rows, rows, rows), *task]


def task_sizes(columns: int, threads: int) -> tuple[int, list[tuple[int, int]]]:
    """For a number of rows that is known only in the run: a step, and the task for up to 1, 2 ... steps of rows."""
    step = _tile(unit := machine.host_unit())[0]
    return step, [_task_size(rows, columns, 1, threads, unit) for rows in range(step, 2 * _MOST_ROWS + 1, step)]


@lru_cache(maxsize=1024)
def _task_size(rows: int, columns: int, groups: int, threads: int, unit: machine.VectorUnit) -> tuple[int, int]:
    height, lanes = _tile(unit)

    def duration(size: tuple[int, int]) -> float:
        tasks = groups * _parts(rows, size[0]) * _parts(columns, size[1] * lanes)
        turns = _parts(tasks, threads) + _STRAGGLING * (threads > 1)
        return turns * (size[0] + _FETCHING_ROWS) * (size[1] * lanes + _GATHERING_COLUMNS)

    heights, panels = range(height, _MOST_ROWS + 1, height), range(1, _MOST_COLUMNS // lanes + 1)
    return min(((down, across) for down in heights for across in panels), key=duration)


def product(epilogue: Epilogue) -> Function:
    """`product(settings, x, packed weights, *sides, result)`, where the result is [rows, columns]."""
    unit = machine.host_unit()
    lanes, parameters = _tile(unit)[1], _operands(unit) | epilogue.parameters | {"result": k.memref(k.f32, [None] * 2)}

    def trace(given: Memref, x: Memref, weights: Memref, *others: Memref) -> None:
        *sides, result = others
        patches, wanted, most_rows, most_panels = _read(given)
        own_panels, own_columns = weights.shape[1] // patches.groups, result.shape[1] // patches.groups
        # Tasks that follow each other read the same weights.
        tasks = patches.groups, _parts(own_panels, most_panels), _parts(wanted.total, most_rows)
        for group, across, down in k.parallel(*tasks):
            rows, panels = _Span.of(down, most_rows, wanted.total), _Span.of(across, most_panels, own_panels)
            sums = k.alloca(k.f32, _SUMS, zeroed=False).named("sums")
            _add_up(unit)(given, x, weights, sums, group, *rows, group * own_panels + panels.start, panels.length)
            first, count = _Span.of(across, most_panels * lanes, own_columns)
            first_band, stop = rows.start // wanted.band, rows.start + rows.length
            for later in k.loop(_parts(stop, wanted.band) - first_band):
                band = first_band + later
                low, high = k.maximum(band * wanted.band, rows.start), k.minimum((band + 1) * wanted.band, stop)
                corner = low + band * (wanted.pitch - wanted.band), group * own_columns + first
                epilogue.finish(sums[low - rows.start : high - rows.start, :count], sides, result, *corner)

    return Function("product", parameters, trace)


def _operands(unit: machine.VectorUnit) -> dict[str, Type]:
    return {
        "settings": k.memref(k.i64, [len(Patches._fields) + len(Rows._fields) + 2]),
        "x": k.memref(k.f32, [None] * 3),
        "weights": k.memref(k.f32, [None, None, None, _tile(unit)[1]]),
    }


@cache
def _add_up(unit: machine.VectorUnit) -> Shared:
    """The sums of one task. Most of the code is here, and is the same for every epilogue."""

    def trace(given: Memref, x: Memref, weights: Memref, sums: Memref, group: Number, *spans: Number) -> None:
        patches = _read(given)[0]
        patches = patches._replace(left=patches.left - group * patches.run)
        task = _Task(_Span(*spans[:2]), _Span(*spans[2:]), sums)
        for block in k.loop(weights.shape[0]):
            depth = _Span.of(block, weights.shape[2], patches.tall * patches.wide * patches.run)
            task.gather(x, patches, depth)
            task.multiply(weights, block, depth.length)

    numbers = dict.fromkeys(("group", "first_row", "rows", "first_panel", "panels"), k.index)
    return Shared("add_up", _operands(unit) | {"sums": k.memref(k.f32, _SUMS)} | numbers, trace)


def _read(given: Memref) -> tuple[Patches, Rows, Number, Number]:
    *fields, total, band, pitch, rows, panels = (given[position] for position in range(given.shape[0]))
    return Patches(*fields), Rows(total, band, pitch), rows, panels


class _Span(NamedTuple):
    start: Number
    length: Number

    @classmethod
    def of(cls, part: Number, size: Size, whole: Size) -> "_Span":
        return cls(part * size, k.minimum(size, whole - part * size))


class _Task:
    def __init__(self, rows: _Span, panels: _Span, sums: Memref) -> None:
        self.rows, self.panels, self.sums = rows, panels, sums
        self.height, self.lanes = _tile(k.vector_unit())
        # Rows are copied in whole lines, which may overshoot.
        self.gathered = k.alloca(k.f32, [_MOST_ROWS, _MOST_DEPTH + _LINE], zeroed=False).named("gathered")

    def gather(self, x: Memref, patches: Patches, depth: _Span) -> None:
        stop = depth.start + depth.length

        def gather_run(run: Number) -> None:
            begin = k.maximum(run * patches.run, depth.start)
            lines = _parts(k.minimum((run + 1) * patches.run, stop) - begin, _LINE)
            top = run // patches.wide * patches.gap_down - patches.top
            left = run % patches.wide * patches.gap_across - patches.left + begin - run * patches.run
            target = k.subview(self.gathered, [0, begin - depth.start], [self.rows.length, lines * _LINE])
            self._copy_run(x, patches, top, left, k.expand(target, 1, [lines, _LINE]))

        k.for_(depth.start // patches.run, _parts(stop, patches.run), gather_run)

    def _copy_run(self, x: Memref, patches: Patches, top: Number, left: Number, target: Memref) -> None:
        """The same run of each row's window. It starts at (top, left) in an image's first window."""
        start, stop = self.rows.start, self.rows.start + self.rows.length

        def copy_band(band: Number) -> None:
            """The windows that lie side by side."""
            first = k.maximum(band * patches.across, start)
            rows = target[first - start : k.minimum((band + 1) * patches.across, stop) - start]
            image, line = x[band // patches.down], top + band % patches.down * patches.step_down
            corner = left + (first - band * patches.across) * patches.step_across
            for row in k.loop(rows.shape[0]):
                _copy(image, line, corner + row * patches.step_across, rows[row])

        k.for_(start // patches.across, _parts(stop, patches.across), copy_band)

    def multiply(self, weights: Memref, block: Number, depth: Number) -> None:
        """A single row, as in a step of decoding, only waits for the weights, and so fetches them at full speed."""
        with k.when(self.rows.length == 1):
            self._multiply(weights, block, depth, height=1, fetches=max(1, _UNROLLED * self.lanes // _LINE))
        with k.when(self.rows.length > 1):
            self._multiply(weights, block, depth, self.height, fetches=1)

    def _multiply(self, weights: Memref, block: Number, depth: Number, height: int, fetches: int) -> None:
        tiles, rounds = _parts(self.rows.length, height), depth // _UNROLLED
        lefts = k.expand(self.gathered[:, :depth], 0, [_MOST_ROWS // height, height])
        # The tiles of one panel fetch the next, a little in each round, so that none of its tiles waits for memory.
        stride = _parts(_UNROLLED * self.lanes, tiles)

        def fetch(panel: tuple[Number, Number], tile: Number, turn: Number) -> None:
            for line in range(fetches):
                k.prefetch(weights, *panel, 0, (tile * rounds + turn) * stride + line * _LINE)

        for panel in k.loop(self.panels.length):
            right = weights[block, self.panels.start + panel, :depth]
            sums = k.subview(self.sums, [0, panel * self.lanes], [_MOST_ROWS, self.lanes])
            is_last = panel + 1 == self.panels.length
            upcoming = k.select(is_last, block + 1, block), self.panels.start + k.select(is_last, 0, panel + 1)
            for tile in k.loop(tiles):
                added = _tile_product(lefts[tile].T, right, partial(fetch, upcoming, tile))
                _keep(added, sums, tile * height, is_first=block == 0)


def _copy(image: Memref, line: Number, start: Number, target: Memref) -> None:
    """What lies outside the image is its padding."""
    lines, length = target.shape[0], target.shape[0] * _LINE

    def inside() -> None:
        source = k.expand(k.subview(image, [line, start], [None, length]), 0, [lines, _LINE])
        for at in k.loop(lines):
            k.store_tile(k.load_tile(source, at, 0, (1, _LINE)), target, at, 0)

    def clipped() -> None:
        for at in k.loop(lines):
            k.store_tile(k.load_tile(image, line, start + at * _LINE, (1, _LINE), clip=True), target, at, 0)

    k.if_((line >= 0) & (line < image.shape[0]) & (start >= 0) & (start <= image.shape[1] - length), inside, clipped)


def _keep(added: Number, sums: Memref, row: Number, is_first: Number) -> None:
    shape = added.shape[0], added.shape[1]
    k.store_tile(k.if_(is_first, lambda: added, lambda: added + k.load_tile(sums, row, 0, shape)), sums, row, 0)


def _tile_product(left: Memref, right: Memref, fetch: Callable[[Number], None]) -> Number:
    """Both factors have the depth as their first axis."""
    rounds = left.shape[0] // _UNROLLED
    whole = rounds * _UNROLLED
    left_rounds, right_rounds = (k.expand(each[:whole], 0, [rounds, _UNROLLED]) for each in (left, right))

    def unrolled(turn: Number, total: Number) -> Number:
        fetch(turn)
        factors = left_rounds[turn], right_rounds[turn]
        for inner in range(_UNROLLED):
            total = _added(*factors, inner, total)
        return total

    total = k.for_(0, rounds, unrolled, k.tile((left.shape[1], right.shape[1]), 0.0))
    return k.for_(whole, left.shape[0], partial(_added, left, right), total)


def _added(left: Memref, right: Memref, inner: Size, total: Number) -> Number:
    rows, lanes = total.shape
    return k.multiply_add(k.load_tile(left.T, 0, inner, (rows, 1)), k.load_tile(right, inner, 0, (1, lanes)), total)


def _tile(unit: machine.VectorUnit) -> tuple[int, int]:
    """Its width is a power of two, as the widths of most layers are."""
    if unit.registers == 16:
        return 6, 2 * unit.lanes
    return (6, 4 * unit.lanes) if unit.lanes == 4 else (8, 2 * unit.lanes)


def _parts(whole: Size, part: Size) -> Any:
    return (whole + part - 1) // part
