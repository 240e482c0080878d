"""A converted model as a pure JAX function: `model = load(folder)`, then `model.apply(model.weights, inputs)`."""

from converter.jax.model import JaxModel, NarrowedInputWarning, load

__all__ = ["JaxModel", "NarrowedInputWarning", "load"]
__members__ = {"JaxModel": "apply inputs outputs weights"}
