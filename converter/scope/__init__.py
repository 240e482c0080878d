"""The plugin API: scopes, the features and patterns that select them, and the passes that say what they become."""

from converter.scope.bound import Bound
from converter.scope.drafts import sources
from converter.scope.features import (
    BindingFeature,
    Declined,
    Match,
    NodeAttrFeature,
    NodeOpTypeFeature,
    RecoveredFeature,
    ScopeAttrValue,
    ScopeBaseFeature,
    ScopeFeature,
    ScopePathFeature,
)
from converter.scope.group import ScopesResult
from converter.scope.inner_nodes import INPUT_FROM_FUSION_SCOPE, OUTPUT_TO_FUSION_SCOPE, InnerNodeInfo
from converter.scope.passes import ScopeBasePass
from converter.scope.patterns import ScopePattern
from converter.scope.recovery import Recovered, ScopeRecovery
from converter.scope.region import Region
from converter.scope.registry import (
    PassSet,
    Plugin,
    ScopeFusionPassRegistry,
    load_passes,
    register_lowering,
    register_scope_fusion_pass,
)
from converter.scope.results import FUSION_DISABLE_INDEX, SCOPE_INVALID_TYPE, SCOPE_TO_MULTI_NODES, FusionScopesResult
from converter.scope.tree import Scope, ScopeGraph, ScopeTree

__all__ = [
    "FUSION_DISABLE_INDEX",
    "INPUT_FROM_FUSION_SCOPE",
    "OUTPUT_TO_FUSION_SCOPE",
    "SCOPE_INVALID_TYPE",
    "SCOPE_TO_MULTI_NODES",
    "BindingFeature",
    "Bound",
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
    "sources",
]
__members__ = {
    "BindingFeature": "anchors bind",
    "Bound": "anchor assuming at followed_by get named output outputs probed_with spanning updated",
    "Declined": "__init__ expected found",
    "FusionScopesResult": """__init__ add_inner_node attrs check_inner_nodes description inner_nodes inputs
        insert_inputs insert_outputs keep name nodes outputs probe_with type""",
    "InnerNodeInfo": "attrs inputs insert_input insert_output name outputs set_input_layout set_output_layout type",
    "Match": "__init__ expected found matched",
    "NodeAttrFeature": "__init__ attr op_type source value",
    "NodeOpTypeFeature": "__init__ num source step",
    "Recovered": "__init__ details nodes",
    "RecoveredFeature": "__init__ rule",
    "Region": "find graph inputs members nodes outputs weights",
    "Scope": """all_sub_scopes anchor details direct_nodes is_named last_name module_class name op_counts parent
        path readings recovered_by sub_scope sub_scopes sub_type""",
    "ScopeBaseFeature": "match",
    "ScopeBasePass": """after before define_patterns family generate_fusion_result last last_match_scopes_and_ops
        matches name needs recovery""",
    "ScopeFeature": "__init__ num sub_scope_mask sub_type suffix",
    "ScopeFusionPassRegistry": "load_built_in load_installed register select",
    "ScopeGraph": "between dataflow find is_output nodes ordered producer readers scope_tree",
    "ScopePathFeature": "__init__ path",
    "ScopePattern": "__init__ features sub_type",
    "ScopeRecovery": "__init__ anchors ends grow limit name starts through",
    "ScopeTree": "all_scopes common_ancestor hierarchy root",
    "ScopesResult": "__init__ anchor bound details loose_nodes scope scopes",
}
