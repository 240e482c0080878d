"""Features that find a block by its mathematics and bind its operands, and the means to write more of them."""

from converter.match.axes import varying_axes
from converter.match.casts import Casts
from converter.match.contraction.gates import Gate, WeightPart, joined_biases, joined_weights
from converter.match.contraction.products import BetweenProducts, UnnormalisedSoftmax
from converter.match.contraction.scores import ScoreSteps
from converter.match.curve.feature import Computes
from converter.match.formula.affine import ScaleAndBias
from converter.match.formula.feature import ROOTS, Formula
from converter.match.formula.reshaped import Reshaped
from converter.match.layers.excitation import ExcitesChannels
from converter.match.layers.experts import MixesExperts
from converter.match.layers.feed_forward import FeedForward
from converter.match.layers.projections import ProjectsHeads
from converter.match.rotation.feature import RotatesPairs
from converter.match.standard_ops import StandardOp
from converter.match.walks import made_by, only_reader, partners
from converter.match.wiring import Wiring

__all__ = [
    "ROOTS",
    "BetweenProducts",
    "Casts",
    "Computes",
    "ExcitesChannels",
    "FeedForward",
    "Formula",
    "Gate",
    "MixesExperts",
    "ProjectsHeads",
    "Reshaped",
    "RotatesPairs",
    "ScaleAndBias",
    "ScoreSteps",
    "StandardOp",
    "UnnormalisedSoftmax",
    "WeightPart",
    "Wiring",
    "joined_biases",
    "joined_weights",
    "made_by",
    "only_reader",
    "partners",
    "varying_axes",
]
__members__ = {
    "BetweenProducts": "__init__",
    "Casts": "__init__",
    "Computes": "__init__",
    "ExcitesChannels": "__init__",
    "FeedForward": "__init__",
    "Formula": "__init__",
    "Gate": "__init__ biases numbers others products read scaled under_sigmoid",
    "MixesExperts": "__init__",
    "ProjectsHeads": "__init__",
    "Reshaped": "__init__",
    "RotatesPairs": "__init__",
    "ScaleAndBias": "__init__",
    "ScoreSteps": "__init__",
    "StandardOp": "__init__",
    "UnnormalisedSoftmax": "__init__",
    "WeightPart": "columns rows weight",
    "Wiring": "__init__",
}
