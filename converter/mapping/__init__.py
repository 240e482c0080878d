"""Mappings: our composites as those that a back end has kernels for."""

from converter.mapping.base import CompositeMapping, composite, register_mapping

__all__ = ["CompositeMapping", "composite", "register_mapping"]
__members__ = {"CompositeMapping": "keep"}
