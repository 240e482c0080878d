"""The plugin API: scopes, the features and patterns that select them, and the passes that say what they become."""

from converter.scope.features import (
    Match,
    NodeAttrFeature,
    NodeOpTypeFeature,
    RecoveredFeature,
    ScopeAttrValue,
    ScopeBaseFeature,
    ScopeFeature,
    ScopePathFeature,
)
from converter.scope.graph import ScopeGraph
from converter.scope.inner_nodes import INPUT_FROM_FUSION_SCOPE, OUTPUT_TO_FUSION_SCOPE, InnerNodeInfo
from converter.scope.passes import Declined, ScopeBasePass
from converter.scope.patterns import ScopePattern
from converter.scope.plugins import Plugin, register_lowering, register_scope_fusion_pass
from converter.scope.recovery import Recovered, ScopeRecovery
from converter.scope.region import Region, ScopesResult
from converter.scope.registry import PassSet, ScopeFusionPassRegistry, load_passes
from converter.scope.results import FUSION_DISABLE_INDEX, SCOPE_INVALID_TYPE, SCOPE_TO_MULTI_NODES, FusionScopesResult
from converter.scope.tree import Scope, ScopeTree

__all__ = [
    "FUSION_DISABLE_INDEX",
    "INPUT_FROM_FUSION_SCOPE",
    "OUTPUT_TO_FUSION_SCOPE",
    "SCOPE_INVALID_TYPE",
    "SCOPE_TO_MULTI_NODES",
    "Declined",
    "FusionScopesResult",
    "InnerNodeInfo",
    "Match",
    "NodeAttrFeature",
    "NodeOpTypeFeature",
    "PassSet",
    "Plugin",
    "Recovered",
    "RecoveredFeature",
    "Region",
    "Scope",
    "ScopeAttrValue",
    "ScopeBaseFeature",
    "ScopeBasePass",
    "ScopeFeature",
    "ScopeFusionPassRegistry",
    "ScopeGraph",
    "ScopePathFeature",
    "ScopePattern",
    "ScopeRecovery",
    "ScopeTree",
    "ScopesResult",
    "load_passes",
    "register_lowering",
    "register_scope_fusion_pass",
]
