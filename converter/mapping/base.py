"""What the author of a mapping uses."""

from collections.abc import Callable, Collection
from typing import Any, ClassVar, TypeVar

from converter.errors import InvalidOptionError
from converter.graph.definition import FusedOp
from converter.graph.ir import FUSED_DOMAIN
from converter.plugins import ExtensionPoint

MAPPINGS = ExtensionPoint("mappings", "converter.mapping.built_in")
Class = TypeVar("Class", bound=type)


class CompositeMapping:
    """A method that is named after one of our composites takes its operands and attributes, and gives its result.

    It may look at types, shapes and attributes, and gives None where the back end's form does not fit.
    """

    keep: ClassVar[Collection[str] | None] = None
    """Our composites that stay whole where they are not mapped. The others are spelled out. None keeps all."""


def register_mapping(name: str) -> Callable[[Class], Class]:
    """Makes a subclass of `CompositeMapping` what `--mapping NAME` applies, in conversions that load its module."""
    if not isinstance(name, str) or not name:
        raise InvalidOptionError(f"write @register_mapping(NAME), with a name, not {name!r}")

    def register(cls: Class) -> Class:
        if not (isinstance(cls, type) and issubclass(cls, CompositeMapping)):
            raise InvalidOptionError(f"{cls!r} must be a subclass of CompositeMapping")
        if isinstance(cls.keep, str):
            raise InvalidOptionError(f"{cls.__name__}.keep must be a list of names, such as [{cls.keep!r}]")
        return MAPPINGS.mark(name)(cls)

    return register


def composite(name: str) -> Callable[[Callable[..., Any]], FusedOp]:
    """As `fused_op`, for a back end's composite such as `odml.rms_norm`. The function says what its kernel computes."""
    domain, _, own = name.rpartition(".") if isinstance(name, str) else ("", "", "")
    if domain in ("", FUSED_DOMAIN) or not own:
        raise InvalidOptionError(
            f"write @composite(NAME), with the back end's namespace as in 'acme.norm', not {name!r}"
        )
    return lambda function: FusedOp(function, own, domain)
