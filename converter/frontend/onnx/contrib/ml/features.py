"""The ops that prepare features: scalers, imputers, encoders and selectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from converter import dims
from converter.errors import InvalidProgramError, UnsupportedOpError
from converter.frontend.onnx.contrib.ml.scores import ml_op, pick
from converter.frontend.onnx.contrib.registry import ranked_shape
from converter.graph import Value, is_float, op
from converter.graph.requirements import require

_TYPES = {"int64s": np.int64, "floats": np.float32, "strings": object}
_DEFAULTS = {"int64": -1, "float": -0.0, "string": "_Unused"}
_LISTS = {"int64s": Sequence[int], "floats": Sequence[float], "strings": Sequence[str], "tensor": np.ndarray}


def _of_numbers(x: Value) -> Value:
    if x.dtype is None or x.dtype.hasobject:
        raise UnsupportedOpError("it reads strings")
    return x


def _per_feature(numbers: Sequence[float], x: Value, dtype: Any) -> np.ndarray:
    """One number for all features, or one for each."""
    ranked_shape(x, 1, 2)
    if not numbers:
        raise InvalidProgramError("a list of its numbers is empty")
    return np.array(numbers, dtype)


@ml_op("Scaler")
def scaler(x: Value, *, offset: Sequence[float], scale: Sequence[float]) -> Value:
    wide = np.float64 if x.dtype == np.float64 else np.float32
    return op.Cast((op.Cast(x, to=wide) - _per_feature(offset, x, wide)) * _per_feature(scale, x, wide), to=np.float32)


@ml_op("Binarizer")
def binarizer(x: Value, *, threshold: float = 0.0) -> Value:
    return op.CastLike((x if is_float(x.dtype) else op.Cast(x, to=np.float64)) > threshold, x)


@ml_op("Normalizer")
def normalizer(x: Value, *, norm: str = "MAX") -> Value:
    reductions = {"MAX": op.ReduceMax, "L1": op.ReduceL1, "L2": op.ReduceL2}
    if norm not in reductions:
        raise InvalidProgramError(f"its norm {norm!r} is none of {', '.join(reductions)}")
    ranked_shape(x, 1, 2)
    size = reductions[norm](x := op.Cast(x, to=np.float32), [-1])
    return x / op.Where(op.Equal(size, 0), 1, size)


@ml_op("Imputer")
def imputer(
    x: Value,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    replaced = replaced_value_float if is_float(x.dtype) else replaced_value_int64
    imputed = _per_feature(imputed_value_floats if is_float(x.dtype) else imputed_value_int64s, x, x.dtype)
    return op.Where(op.IsNaN(x) if np.isnan(replaced) else op.Equal(x, replaced), imputed, x)


@ml_op("ArrayFeatureExtractor")
def feature_extractor(x: Value, indices: Value) -> Value:
    flat = op.Reshape(indices, [dims.product(indices.known_shape)], allowzero=1)
    return op.Gather(x, op.Unsqueeze(flat, [0]) if len(x.known_shape) == 1 else flat, axis=-1)


@ml_op("FeatureVectorizer")
def feature_vectorizer(*parts: Value, inputdimensions: Sequence[int]) -> Value:
    """Each input is cut or padded with zeros to its number of features."""
    if len(parts) != len(inputdimensions):
        raise InvalidProgramError(f"it has {len(parts)} inputs and {len(inputdimensions)} inputdimensions")

    def fitted(x: Value, width: int) -> Value:
        x = op.Slice(op.Flatten(op.Cast(x, to=np.float32), axis=int(len(x.known_shape) > 1)), [0], [width], [1])
        return op.Pad(x, [0, width - x.known_shape[1]], None, [1])

    return op.Concat(*map(fitted, parts, inputdimensions), axis=1)


@ml_op("OneHotEncoder")
def one_hot(x: Value, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1) -> Value:
    whole = op.Unsqueeze(op.Cast(_of_numbers(x), to=np.int64), [-1])
    codes = op.Cast(op.Equal(whole, np.array(cats_int64s, np.int64)), to=np.float32)
    if zeros:
        return codes
    is_known = op.ReduceMin(op.ReduceMax(codes, [-1]), keepdims=0) > 0
    return require(is_known, [codes], "a OneHotEncoder takes only the categories that it knows.")[0]


@ml_op(
    "LabelEncoder",
    **{f"{side}_{kind}": annotation for side in ("keys", "values") for kind, annotation in _LISTS.items()},
    default_int64=int,
    default_float=float,
    default_string=str,
    default_tensor=np.ndarray,
)
def label_encoder(x: Value, *, classes_strings: Sequence[str] = (), **attrs: Any) -> Value:
    _of_numbers(x)
    if classes_strings:
        attrs |= {"keys_int64s": range(len(classes_strings)), "values_strings": classes_strings}

    def listed(side: str) -> np.ndarray:
        given = (np.array(attrs[name], dtype) for kind, dtype in _TYPES.items() if (name := f"{side}_{kind}") in attrs)
        return next(given, np.ravel(attrs.get(f"{side}_tensor", ())))

    values = listed("values")
    kind = "string" if values.dtype.hasobject else "float" if is_float(values.dtype) else "int64"
    default = attrs.get("default_tensor", attrs.get(f"default_{kind}", _DEFAULTS[kind]))
    return _looked_up(x, listed("keys"), values, default)


@ml_op("CategoryMapper")
def category_mapper(
    x: Value,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Value:
    # Of equal keys the last counts here.
    return _looked_up(
        _of_numbers(x), np.array(cats_int64s[::-1], np.int64), np.array(cats_strings[::-1], object), default_string
    )


def _looked_up(x: Value, keys: Any, values: np.ndarray, default: Any) -> Value:
    if len(keys) != len(values) or keys.dtype.hasobject or np.size(default) != 1:
        raise InvalidProgramError(f"its {len(keys)} keys do not fit its input, its {len(values)} values or its default")
    x, keys = op.Unsqueeze(x, [-1]), keys.astype(x.dtype)
    is_key = op.Equal(x, keys) | (op.IsNaN(x) & np.isnan(keys)) if is_float(x.dtype) else op.Equal(x, keys)
    index = op.ReduceMin(op.Where(is_key, np.arange(len(keys)), len(keys)), [-1], keepdims=0)
    return pick(np.concatenate([values, np.ravel(np.array(default, values.dtype))]), index)
