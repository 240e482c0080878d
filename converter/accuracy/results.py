"""What a check finds. Every field is a string, a finite number, None or a list, so `dataclasses.asdict` gives JSON."""

from dataclasses import dataclass, field
from enum import StrEnum

PIECES = "faults"
"""The folder, within an output folder, that holds the failing pieces."""


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_CHECKED = "not checked"


class Blame(StrEnum):
    PASS = "pass"
    LOWERING = "lowering"
    PRECISION = "precision"
    IMPORT = "import"
    FILES = "files"


@dataclass
class AxisErrors:
    wrong: int
    """How many of its indices have an element beyond the tolerance."""
    runs: list[list[int]]
    """The first and last of each run of those indices, if the runs are few."""
    cells: list[float | None]
    """The largest absolute error in each stretch of indices. None stands for a stray NaN or infinity."""


@dataclass
class Distribution:
    """The elements of one side. Figures are text, because they may be infinite."""

    bars: list[int]
    figures: dict[str, str]
    not_finite: int
    at_worst: str


@dataclass
class ErrorMap:
    """Where in a tensor the error lies."""

    shape: list[int]
    wrong: int
    axes: list[AxisErrors]
    plane: list[int]
    """The two axes along which the error is least even, or the only one."""
    grid: list[list[float | None]]
    """Cells as of an axis, over that plane."""
    worst: list[int]
    """The index of the largest error."""
    span: list[float]
    """What the bars cover. Elements beyond it count in the outermost."""
    got: Distribution
    wanted: Distribution


@dataclass
class OutputResult:
    """One output over all samples: each figure is the worst that any sample gave."""

    name: str
    type: str
    verdict: Verdict = Verdict.PASSED
    reason: str = ""
    max_abs_error: float | None = None
    max_rel_error: float | None = None
    """The largest absolute error as a share of the output's largest magnitude. The errors and the cosine are None
    where no number could state them: for another shape, or for NaN or infinity where the reference has none."""
    cosine: float | None = None
    top_k_agreement: float | None = None
    """The share of the k largest along the last axis that both sides have. None where that axis has k or fewer."""
    nan_count: int = 0
    inf_count: int = 0
    atol: float | None = None
    rtol: float | None = None
    narrowest_type: str = ""
    noise_floor: float = 0.0
    """A relative error up to this may come and go with the processor or a library's version."""
    is_close: bool = True
    """Whether each part is so near to its reference, on its own scale, that no fault can hide in the tolerance."""
    sample: int = 0
    """The sample, counted from 0, that decided the verdict."""
    error_map: ErrorMap | None = None
    """Of that sample, if it failed and the options ask for maps."""


@dataclass
class BlockError:
    """The relative error at the end of one block of the finished graph, the worst of all samples."""

    node: str
    op_type: str
    scope: str
    local: float | None
    """With the reference's values as the block's inputs."""
    accumulated: float | None
    """With everything before it converted too."""
    tolerance: float
    """The limit on `local`."""


@dataclass
class Fault:
    scope: str
    node: str
    op_type: str
    blame: Blame
    detail: str
    workaround: str
    samples: list[int] = field(default_factory=list)
    local_error: float | None = None
    accumulated_error: float | None = None
    pass_name: str | None = None
    piece: str | None = None
    """The folder that holds the block as model.onnx, with inputs.npz and the reference's outputs.npz."""
    remedies: list[dict[str, str]] = field(default_factory=list)
    """The ways of `workaround` as settings to convert with, the narrowest first: `{"disable": "gelu"}`."""
    error_map: ErrorMap | None = None


@dataclass
class Localisation:
    faults: list[Fault] = field(default_factory=list)
    blocks: list[BlockError] = field(default_factory=list)
    """In the order of the graph."""
    obstacle: str = ""
    """Why the blocks cannot vouch for the written files, if they cannot."""
    notes: list[str] = field(default_factory=list)


@dataclass
class CheckResult:
    verdict: Verdict
    reason: str = ""
    reference: str = ""
    """What gave the expected outputs."""
    runtime: str = ""
    """What ran the written files."""
    outputs: list[OutputResult] = field(default_factory=list)
    samples: list[dict[str, str]] = field(default_factory=list)
    """The type and shape of each input, for each sample."""
    generated_inputs: list[str] = field(default_factory=list)
    seed: int = 0
    latency: float | None = None
    """The median seconds of a run, where runs were timed."""
    unchecked: list[str] = field(default_factory=list)
    """Each part of the model that the samples did not test, and why."""
    notes: list[str] = field(default_factory=list)
    localisation: Localisation | None = None
    passing_tolerance: dict[str, float] = field(default_factory=dict)
    """For a failure that no wrong block explains: the `atol` or `rtol` with which the same check passes."""
