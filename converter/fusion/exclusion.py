"""The scopes that the user wants left as they are."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from converter.errors import InvalidOptionError, suggestion
from converter.graph.ir import ScopePath
from converter.scope.paths import scope_name


def matches_glob(name: str, glob: str) -> bool:
    """Whether a scope's name fits. Outer slashes are optional, and a name with brackets also fits itself."""
    name, glob = name.strip("/"), glob.strip("/")
    return name == glob or fnmatchcase(name, glob) or fnmatchcase(f"/{name}", glob)


class Exclusions:
    """A glob excludes the scopes that it fits, with everything inside them."""

    def __init__(self, globs: Iterable[str], flag: str = "--exclude-scope") -> None:
        self._flag = flag
        self.globs = [globs] if isinstance(globs, str) else list(globs)
        self._used: set[str] = set()
        self._fitting: dict[ScopePath, str | None] = {}

    def glob_for(self, paths: Iterable[ScopePath]) -> str | None:
        """A glob that excludes one of these scopes, if there is any."""
        found = [self._fit(path[:depth]) for path in set(paths) for depth in range(len(path) + 1)] if self.globs else []
        return next(filter(None, found), None)

    def require_all_used(self) -> None:
        for glob in (glob for glob in self.globs if glob not in self._used):
            hint = suggestion("/" + glob.strip("/"), map(scope_name, self._fitting))
            raise InvalidOptionError(f"{self._flag} {glob!r} fits no scope. {hint}")

    def _fit(self, path: ScopePath) -> str | None:
        if path not in self._fitting:
            fitting = [glob for glob in self.globs if matches_glob(scope_name(path), glob)]
            self._used.update(fitting)
            self._fitting[path] = fitting[0] if fitting else None
        return self._fitting[path]
