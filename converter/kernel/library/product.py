"""Products with packed weights: dense layers, and convolutions with the channels last.

Both are a matrix of rows by depth times the weights. A convolution's row is the window of one output position, and is
gathered only a block at a time. All sizes are arguments, so one piece of code serves every layer with its epilogue.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

from converter import kernel as k
from converter.kernel import Function, Memref, Number, machine
from converter.kernel.arithmetic import Size
from converter.kernel.library.epilogue import Epilogue
from converter.kernel.shared import Shared
from converter.kernel.types import ScalarType, Type
from converter.windows import Window

# A block of weights of this depth stays in the first-level cache, and the rows and sums in the second.
MOST_DEPTH, _MOST_ROWS, _MOST_COLUMNS = 256, 96, 384
LINE = 16
"""Elements in a cache line."""
_UNROLLED = 4
# The extra line keeps the rows out of each other's cache sets.
_SUMS = (_MOST_ROWS, _MOST_COLUMNS + LINE)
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

    @property
    def depth(self) -> Size:
        return self.tall * self.wide * self.run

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


def packed_shape(depth: int, columns: int, groups: int, block: int | None = None) -> tuple[int, int, int, int]:
    """[blocks of depth, panels of columns, depth of a block, columns of a panel]: the order in which they are read.

    Each group starts a new panel.
    """
    blocks, lanes = parts(depth, block or MOST_DEPTH), tile_shape(machine.host_unit())[1]
    return blocks, groups * parts(columns // groups, lanes), block or parts(depth, blocks), lanes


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
    step = tile_shape(unit := machine.host_unit())[0]
    return step, [_task_size(rows, columns, 1, threads, unit) for rows in range(step, 2 * _MOST_ROWS + 1, step)]


@lru_cache(maxsize=1024)
def _task_size(rows: int, columns: int, groups: int, threads: int, unit: machine.VectorUnit) -> tuple[int, int]:
    height, lanes = tile_shape(unit)

    def duration(size: tuple[int, int]) -> float:
        tasks = groups * parts(rows, size[0]) * parts(columns, size[1] * lanes)
        turns = parts(tasks, threads) + _STRAGGLING * (threads > 1)
        return turns * (size[0] + _FETCHING_ROWS) * (size[1] * lanes + _GATHERING_COLUMNS)

    heights, panels = range(height, _MOST_ROWS + 1, height), range(1, _MOST_COLUMNS // lanes + 1)
    return min(((down, across) for down in heights for across in panels), key=duration)


@dataclass(frozen=True, eq=False)
class Summing:
    """One way to multiply: the types of the input and of the weights, and what adds up the sums of a task."""

    operands: dict[str, Type]
    element: ScalarType
    """That of the sums."""
    add_up: Shared

    @classmethod
    def of(
        cls, operands: dict[str, Type], element: ScalarType, add_up: Callable[..., None], most_depth: int = MOST_DEPTH
    ) -> "Summing":
        """`add_up(task, patches, *operands)` is most of the code, and is compiled once for all epilogues."""

        def trace(given: Memref, *others: Any) -> None:
            *arrays, sums, group, first_row, rows, first_panel, panels = others
            patches = read_settings(given)[0]
            task = Task(Span(first_row, rows), Span(first_panel, panels), sums, most_depth)
            add_up(task, patches._replace(left=patches.left - group * patches.run), *arrays)

        operands = {"settings": k.memref(k.i64, [len(Patches._fields) + len(Rows._fields) + 2]), **operands}
        numbers = dict.fromkeys(("group", "first_row", "rows", "first_panel", "panels"), k.index)
        return cls(operands, element, Shared("add_up", operands | {"sums": k.memref(element, _SUMS)} | numbers, trace))


def panels_of(element: ScalarType, unit: machine.VectorUnit) -> Type:
    """The type of an array in the order of `packed_shape`."""
    return k.memref(element, [None, None, None, tile_shape(unit)[1]])


@cache
def floats(unit: machine.VectorUnit) -> Summing:
    def add_up(task: Task, patches: Patches, x: Memref, weights: Memref) -> None:
        for block in k.loop(weights.shape[0]):
            depth = Span.of(block, weights.shape[2], patches.depth)
            task.gather(x, patches, depth)
            task.multiply(weights, block, depth.length)

    return Summing.of({"x": k.memref(k.f32, [None] * 3), "weights": panels_of(k.f32, unit)}, k.f32, add_up)


def product(epilogue: Epilogue, summing: Summing) -> Function:
    """`product(settings, x, packed weights, *other operands, *sides, result)`, where the result is [rows, columns]."""
    lanes, count = tile_shape(machine.host_unit())[1], len(summing.operands)

    def trace(*arguments: Memref) -> None:
        operands, (*sides, result) = arguments[:count], arguments[count:]
        patches, wanted, most_rows, most_panels = read_settings(operands[0])
        own_panels, own_columns = operands[2].shape[1] // patches.groups, result.shape[1] // patches.groups
        # Tasks that follow each other read the same weights.
        tasks = patches.groups, parts(own_panels, most_panels), parts(wanted.total, most_rows)
        for group, across, down in k.parallel(*tasks):
            rows, panels = Span.of(down, most_rows, wanted.total), Span.of(across, most_panels, own_panels)
            sums = k.alloca(summing.element, _SUMS, zeroed=False).named("sums")
            summing.add_up(*operands, sums, group, *rows, group * own_panels + panels.start, panels.length)
            first, width = Span.of(across, most_panels * lanes, own_columns)
            first_band, stop = rows.start // wanted.band, rows.start + rows.length
            for later in k.loop(parts(stop, wanted.band) - first_band):
                band = first_band + later
                low, high = k.maximum(band * wanted.band, rows.start), k.minimum((band + 1) * wanted.band, stop)
                corner = low + band * (wanted.pitch - wanted.band), group * own_columns + first
                epilogue.finish(sums[low - rows.start : high - rows.start, :width], sides, result, *corner)

    return Function("product", summing.operands | epilogue.parameters, trace)


def read_settings(given: Memref) -> tuple[Patches, Rows, Number, Number]:
    *fields, total, band, pitch, rows, panels = (given[position] for position in range(given.shape[0]))
    return Patches(*fields), Rows(total, band, pitch), rows, panels


class Span(NamedTuple):
    start: Number
    length: Number

    @classmethod
    def of(cls, part: Number, size: Size, whole: Size) -> "Span":
        return cls(part * size, k.minimum(size, whole - part * size))


Recoding = Callable[[Number, Number | bool], Number]
"""Changes a line of the input as it is gathered, given which elements lie in the image. The others are 0."""


class Task:
    """A block of sums. Its factors are floats, or words of four bytes."""

    def __init__(self, rows: Span, panels: Span, sums: Memref, most_depth: int) -> None:
        self.rows, self.panels, self.sums = rows, panels, sums
        self.height, self.lanes = tile_shape(k.vector_unit())
        if sums.element != k.f32 and k.vector_unit().registers == 16:
            # Without VNNI, each factor is split over two registers.
            self.height = 4
        self.recode: Recoding = lambda elements, is_inside: elements
        # Rows are copied in whole lines, which may overshoot.
        self.gathered = k.alloca(sums.element, [_MOST_ROWS, most_depth + LINE], zeroed=False).named("gathered")

    def gather(self, x: Memref, patches: Patches, depth: Span) -> None:
        stop = depth.start + depth.length

        def gather_run(run: Number) -> None:
            begin = k.maximum(run * patches.run, depth.start)
            lines = parts(k.minimum((run + 1) * patches.run, stop) - begin, LINE)
            top = run // patches.wide * patches.gap_down - patches.top
            left = run % patches.wide * patches.gap_across - patches.left + begin - run * patches.run
            target = k.subview(self.gathered, [0, begin - depth.start], [self.rows.length, lines * LINE])
            self._copy_run(x, patches, top, left, k.expand(target, 1, [lines, LINE]))

        k.for_(depth.start // patches.run, parts(stop, patches.run), gather_run)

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
                _copy(image, line, corner + row * patches.step_across, rows[row], self.recode)

        k.for_(start // patches.across, parts(stop, patches.across), copy_band)

    def multiply(self, weights: Memref, block: Number, depth: Number) -> None:
        """A single row, as in a step of decoding, only waits for the weights, and so fetches them at full speed."""
        with k.when(self.rows.length == 1):
            self._multiply(weights, block, depth, height=1, fetches=max(1, _UNROLLED * self.lanes // LINE))
        with k.when(self.rows.length > 1):
            self._multiply(weights, block, depth, self.height, fetches=1)

    def _multiply(self, weights: Memref, block: Number, depth: Number, height: int, fetches: int) -> None:
        tiles, rounds = parts(self.rows.length, height), depth // _UNROLLED
        # The tiles of one panel fetch the next, a little in each round, so that none of its tiles waits for memory.
        stride = parts(_UNROLLED * self.lanes, tiles)

        def fetch(panel: tuple[Number, Number], tile: Number, turn: Number) -> None:
            for line in range(fetches):
                k.prefetch(weights, *panel, 0, (tile * rounds + turn) * stride + line * LINE)

        for panel in k.loop(self.panels.length):
            right = weights[block, self.panels.start + panel, :depth]
            self.add_panel(right, panel, block == 0, height, partial(fetch, self.upcoming(block, panel)))

    def add_panel(
        self, right: Memref, panel: Number, is_first: Number, height: int, fetch: Callable[..., None]
    ) -> None:
        """Adds the product of all rows with one panel. `fetch(tile, round)` is called in each round."""
        lefts = k.expand(self.gathered[:, : right.shape[0]], 0, [_MOST_ROWS // height, height])
        sums = self.sums_of(panel)
        for tile in k.loop(parts(self.rows.length, height)):
            keep(_tile_product(lefts[tile].T, right, partial(fetch, tile)), sums, tile * height, is_first)

    def sums_of(self, panel: Number) -> Memref:
        return k.subview(self.sums, [0, panel * self.lanes], [_MOST_ROWS, self.lanes])

    def upcoming(self, block: Number, panel: Number) -> tuple[Number, Number]:
        """The block and the panel of the weights that are read after these."""
        is_last = panel + 1 == self.panels.length
        return k.select(is_last, block + 1, block), self.panels.start + k.select(is_last, 0, panel + 1)


def _copy(image: Memref, line: Number, start: Number, target: Memref, recode: Recoding) -> None:
    """What lies outside the image is its padding."""
    lines, length = target.shape[0], target.shape[0] * LINE

    def inside() -> None:
        source = k.expand(k.subview(image, [line, start], [None, length]), 0, [lines, LINE])
        for at in k.loop(lines):
            k.store_tile(recode(k.load_tile(source, at, 0, (1, LINE)), True), target, at, 0)

    def clipped() -> None:
        lanes = k.cast(k.apply(lambda row, column, _: column, k.tile((1, LINE), 0.0)), k.index)
        width = k.select((line >= 0) & (line < image.shape[0]), image.shape[1], 0)
        for at in k.loop(lines):
            elements, places = (
                k.load_tile(image, line, start + at * LINE, (1, LINE), clip=True),
                lanes + start + at * LINE,
            )
            k.store_tile(recode(elements, (places >= 0) & (places < width)), target, at, 0)

    k.if_((line >= 0) & (line < image.shape[0]) & (start >= 0) & (start <= image.shape[1] - length), inside, clipped)


def keep(added: Number, sums: Memref, row: Number, is_first: Number) -> None:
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

    total = k.for_(0, rounds, unrolled, k.tile((left.shape[1], right.shape[1]), k.constant(0, left.element)))
    return k.for_(whole, left.shape[0], partial(_added, left, right), total)


def _added(left: Memref, right: Memref, inner: Size, total: Number) -> Number:
    rows, lanes = total.shape
    add = k.multiply_add if total.element == k.f32 else k.dot_bytes
    return add(k.load_tile(left.T, 0, inner, (rows, 1)), k.load_tile(right, inner, 0, (1, lanes)), total)


def tile_shape(unit: machine.VectorUnit) -> tuple[int, int]:
    """Its width is a power of two, as the widths of most layers are."""
    if unit.registers == 16:
        return 6, 2 * unit.lanes
    return (6, 4 * unit.lanes) if unit.lanes == 4 else (8, 2 * unit.lanes)


def parts(whole: Size, part: Size) -> Any:
    return (whole + part - 1) // part
