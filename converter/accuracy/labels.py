"""Puts the source's maps and strings into the form that a model without them gives."""

from typing import Any

import numpy as np

from converter.accuracy.options import Tensors
from converter.graph.ir import Model


def unlabelled(model: Model, outputs: Tensors) -> Tensors:
    shapes = dict(zip(model.output_names, (value.shape for value in model.graph.outputs), strict=True))

    def plain(name: str, found: Any) -> Any:
        labels = model.labels[name]
        if isinstance(found, list):
            rows = np.array([[row[label] for label in labels] for row in found], np.float32).reshape(-1, len(labels))
            return rows[0] if len(shapes[name] or ()) == 1 else rows
        if found.dtype.kind not in "OSU":
            return found
        numbers = {label: number for number, label in enumerate(labels)}
        return np.array([numbers.get(text, -1) for text in found.astype(str).flat], np.int64).reshape(found.shape)

    return {name: plain(name, found) if name in model.labels else found for name, found in outputs.items()}
