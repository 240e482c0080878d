"""What every command shares: from a file to a fused graph."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from converter import frontend
from converter.fusion import FusionLog, fuse
from converter.graph.ir import Model
from converter.pipeline.settings import Settings
from converter.scope import PassSet, load_passes


@dataclass(frozen=True)
class Prepared:
    model: Model
    """After fusion."""
    passes: PassSet
    log: FusionLog
    import_options: frontend.ImportOptions
    normalised_node_count: int


def prepare(
    source: str | os.PathLike[str],
    settings: Settings | None = None,
    inputs: Mapping[str, Any] | None = None,
    *,
    explain: str = "",
    passes: PassSet | None = None,
    **import_options: Any,
) -> Prepared:
    """Loads and fuses a model. `inputs` supplies frozen inputs; `explain` names a pass whose misses are logged.

    `import_options` take the place of those that the settings give. By default the model is prepared as for HLIR.
    """
    settings = settings or Settings()
    passes = passes or load_passes(settings.plugins, settings.enable, settings.disable)
    options = replace(settings.import_options(inputs), **{"fixed_ranks": True, **import_options})
    model = frontend.load(source, options)
    normalised = count_nodes(model)
    log = fuse(model, passes, settings.exclude_scopes, explain=explain)
    return Prepared(model, passes, log, options, normalised)


def count_nodes(model: Model) -> int:
    return sum(1 for _ in model.graph.walk())
