"""Builds HLIR: StableHLO with composites, as text. docs/builder.md is the reference."""

from typing import TYPE_CHECKING

from converter.hlir import op as _op
from converter.hlir.attributes import Attribute as Attribute
from converter.hlir.builder import Builder as Builder
from converter.hlir.builder import active_builder as active_builder
from converter.hlir.control import call as call
from converter.hlir.control import composite as composite
from converter.hlir.control import custom_call as custom_call
from converter.hlir.control import for_ as for_
from converter.hlir.control import if_ as if_
from converter.hlir.control import make_tuple as make_tuple
from converter.hlir.control import tuple_element as tuple_element
from converter.hlir.control import while_ as while_
from converter.hlir.dimension_numbers import ConvDimensionNumbers as ConvDimensionNumbers
from converter.hlir.dimension_numbers import DotDimensionNumbers as DotDimensionNumbers
from converter.hlir.dimension_numbers import GatherDimensionNumbers as GatherDimensionNumbers
from converter.hlir.dimension_numbers import Layout as Layout
from converter.hlir.dimension_numbers import ScatterDimensionNumbers as ScatterDimensionNumbers
from converter.hlir.elementwise import abs as abs
from converter.hlir.elementwise import acos as acos
from converter.hlir.elementwise import acosh as acosh
from converter.hlir.elementwise import add as add
from converter.hlir.elementwise import and_ as and_
from converter.hlir.elementwise import asin as asin
from converter.hlir.elementwise import asinh as asinh
from converter.hlir.elementwise import atan as atan
from converter.hlir.elementwise import atan2 as atan2
from converter.hlir.elementwise import atanh as atanh
from converter.hlir.elementwise import barrier as barrier
from converter.hlir.elementwise import bitcast as bitcast
from converter.hlir.elementwise import ceil as ceil
from converter.hlir.elementwise import clamp as clamp
from converter.hlir.elementwise import complex as complex
from converter.hlir.elementwise import convert as convert
from converter.hlir.elementwise import cos as cos
from converter.hlir.elementwise import cosh as cosh
from converter.hlir.elementwise import dequantize as dequantize
from converter.hlir.elementwise import digamma as digamma
from converter.hlir.elementwise import divide as divide
from converter.hlir.elementwise import equal as equal
from converter.hlir.elementwise import erf as erf
from converter.hlir.elementwise import erf_inv as erf_inv
from converter.hlir.elementwise import erfc as erfc
from converter.hlir.elementwise import exp as exp
from converter.hlir.elementwise import expm1 as expm1
from converter.hlir.elementwise import floor as floor
from converter.hlir.elementwise import floor_divide as floor_divide
from converter.hlir.elementwise import greater as greater
from converter.hlir.elementwise import greater_equal as greater_equal
from converter.hlir.elementwise import imag as imag
from converter.hlir.elementwise import is_finite as is_finite
from converter.hlir.elementwise import less as less
from converter.hlir.elementwise import less_equal as less_equal
from converter.hlir.elementwise import lgamma as lgamma
from converter.hlir.elementwise import log as log
from converter.hlir.elementwise import log1p as log1p
from converter.hlir.elementwise import logistic as logistic
from converter.hlir.elementwise import maximum as maximum
from converter.hlir.elementwise import minimum as minimum
from converter.hlir.elementwise import modulo as modulo
from converter.hlir.elementwise import multiply as multiply
from converter.hlir.elementwise import negate as negate
from converter.hlir.elementwise import not_ as not_
from converter.hlir.elementwise import not_equal as not_equal
from converter.hlir.elementwise import or_ as or_
from converter.hlir.elementwise import popcount as popcount
from converter.hlir.elementwise import power as power
from converter.hlir.elementwise import quantize as quantize
from converter.hlir.elementwise import real as real
from converter.hlir.elementwise import remainder as remainder
from converter.hlir.elementwise import round_away as round_away
from converter.hlir.elementwise import round_even as round_even
from converter.hlir.elementwise import rsqrt as rsqrt
from converter.hlir.elementwise import select as select
from converter.hlir.elementwise import shift_left as shift_left
from converter.hlir.elementwise import shift_right as shift_right
from converter.hlir.elementwise import sign as sign
from converter.hlir.elementwise import sin as sin
from converter.hlir.elementwise import sinh as sinh
from converter.hlir.elementwise import sqrt as sqrt
from converter.hlir.elementwise import subtract as subtract
from converter.hlir.elementwise import tan as tan
from converter.hlir.elementwise import tanh as tanh
from converter.hlir.elementwise import xor as xor
from converter.hlir.indexing import dynamic_slice as dynamic_slice
from converter.hlir.indexing import dynamic_update_slice as dynamic_update_slice
from converter.hlir.indexing import gather as gather
from converter.hlir.indexing import gather_nd as gather_nd
from converter.hlir.indexing import put_along_axis as put_along_axis
from converter.hlir.indexing import scatter as scatter
from converter.hlir.indexing import scatter_nd as scatter_nd
from converter.hlir.indexing import take as take
from converter.hlir.indexing import take_along_axis as take_along_axis
from converter.hlir.linear import convolution as convolution
from converter.hlir.linear import dot_general as dot_general
from converter.hlir.linear import fft as fft
from converter.hlir.linear import matmul as matmul
from converter.hlir.op import Function as Function
from converter.hlir.op import Op as Op
from converter.hlir.random import random_bits as random_bits
from converter.hlir.random import rng as rng
from converter.hlir.reductions import argmax as argmax
from converter.hlir.reductions import argmin as argmin
from converter.hlir.reductions import cumulative as cumulative
from converter.hlir.reductions import reduce as reduce
from converter.hlir.reductions import reduce_max as reduce_max
from converter.hlir.reductions import reduce_min as reduce_min
from converter.hlir.reductions import reduce_product as reduce_product
from converter.hlir.reductions import reduce_sum as reduce_sum
from converter.hlir.reductions import reduce_window as reduce_window
from converter.hlir.reductions import sort as sort
from converter.hlir.reductions import top_k as top_k
from converter.hlir.reductions import value_range as value_range
from converter.hlir.shapes import assume_shape as assume_shape
from converter.hlir.shapes import broadcast_in_dim as broadcast_in_dim
from converter.hlir.shapes import broadcast_to as broadcast_to
from converter.hlir.shapes import concatenate as concatenate
from converter.hlir.shapes import expand_dims as expand_dims
from converter.hlir.shapes import full as full
from converter.hlir.shapes import iota as iota
from converter.hlir.shapes import move_axis as move_axis
from converter.hlir.shapes import pad as pad
from converter.hlir.shapes import reshape as reshape
from converter.hlir.shapes import reverse as reverse
from converter.hlir.shapes import slice as slice
from converter.hlir.shapes import slice_axis as slice_axis
from converter.hlir.shapes import squeeze as squeeze
from converter.hlir.shapes import stack as stack
from converter.hlir.shapes import subscript as subscript
from converter.hlir.shapes import transpose as transpose
from converter.hlir.shapes import with_size as with_size
from converter.hlir.sizes import constant as constant
from converter.hlir.sizes import from_sizes as from_sizes
from converter.hlir.sizes import to_size as to_size
from converter.hlir.sizes import to_sizes as to_sizes
from converter.hlir.types import Quantization as Quantization
from converter.hlir.types import Type as Type
from converter.hlir.types import kind_of as kind_of

__members__ = {
    "Attribute": "array boolean dense dictionary floating integer kind of string text value",
    "Builder": """__init__ attributes content_hash function functions input is_dynamic location main module name
        output text trace weight weight_keys weights""",
    "ConvDimensionNumbers": "__init__ from_layouts",
    "DotDimensionNumbers": "__init__",
    "Function": "__init__ attributes inputs is_public name outputs",
    "GatherDimensionNumbers": "__init__",
    "Layout": "__init__ permutation_to",
    "Op": """astype attributes constant dtype elements is_argument is_constant location name operands rank reshape
        shape transpose type""",
    "Quantization": "scale zero_point",
    "ScatterDimensionNumbers": "__init__",
    "Type": """dtype dynamic_dimensions is_dynamic is_scalar is_tuple members quantization quantized rank scalar
        shape size tensor text tuple_of""",
}

# Public is each name that is imported above as itself, which is also what type checkers go by.
if not TYPE_CHECKING:
    __all__ = [name for name, item in globals().items() if callable(item)]
    _op.OPERATOR_FUNCTIONS.update({name: globals()[name] for name in __all__})
