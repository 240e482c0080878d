"""The base class of fusion passes."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from converter.errors import InvalidParameterError
from converter.scope.features import RecoveredFeature
from converter.scope.group import ScopesResult
from converter.scope.patterns import Patterns, ScopePattern
from converter.scope.recovery import ScopeRecovery
from converter.scope.results import FusionScopesResult
from converter.scope.tree import Scope, ScopeGraph


class ScopeBasePass(ABC):
    """Selects scopes and says what they become. The engine validates, probes and rewrites."""

    name: ClassVar[str]
    """By default, the name of the class in snake case."""
    after: ClassVar[str | Sequence[str]] = ()
    """The passes that must run earlier, if they run."""
    before: ClassVar[str | Sequence[str]] = ()
    """The passes that must run later, if they run."""
    last: ClassVar[bool] = False
    """If set, it runs after all other passes, except those that ask to run after it."""
    family: ClassVar[str] = ""
    """A name under which `--enable` and `--disable` switch several passes at once."""
    needs: ClassVar[str | Sequence[str]] = ()
    """The passes or families that run before it and are switched on with it, unless they are disabled."""
    recovery: ClassVar[ScopeRecovery | Sequence[ScopeRecovery]] = ()
    """Rules that add recovered scopes to the tree before the patterns are matched."""

    matches: Sequence[Scope] = ()
    """Set by the engine: the scopes that the last batch of patterns matched, in topological order."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", cls.__name__).lower()

    def define_patterns(self) -> Patterns:
        """A pattern, or alternatives, each a sequence of batches of patterns. By default, every recovered scope."""
        if not self.recovery:
            raise InvalidParameterError("a pass needs define_patterns(), a recovery rule, or both")
        return ScopePattern(self.name, RecoveredFeature())

    def last_match_scopes_and_ops(self, graph: ScopeGraph) -> Iterable[ScopesResult]:
        """Forms groups from `self.matches` and anything else in the graph. By default, one group per match."""
        return [ScopesResult([scope]) for scope in self.matches]

    @abstractmethod
    def generate_fusion_result(self, group: ScopesResult) -> FusionScopesResult | Iterable[FusionScopesResult] | None:
        """What the group becomes, or several candidates, which are tried in order until one is confirmed.

        With binding features it is called for each reading in turn, as `group.bound`. Return None to skip the
        group silently, or raise `Declined` to say why.
        """
