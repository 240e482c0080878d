"""ScopeFuse: converts ONNX and TensorFlow models to HLIR, with their blocks fused and their numbers checked."""

from typing import TYPE_CHECKING, Any

from converter.version import __version__

if TYPE_CHECKING:
    from converter.pipeline import Conversion, convert
    from converter.session import InferenceSession

__all__ = ["Conversion", "InferenceSession", "__version__", "convert"]
__members__ = {
    "Conversion": """check check.outputs check.reason check.runtime check.verdict commit details emit fusion_counts
        fusions fusions.after fusions.attributes fusions.before fusions.kind fusions.op
        fusions.pass_name fusions.probe_error fusions.scope inputs labels model nodes nodes.fused
        nodes.normalised nodes.source notes ok onnx_ops output outputs refusals refusals.expected
        refusals.found refusals.nodes refusals.pass_name refusals.reason refusals.scope refusals.stage
        seconds settings""",
    "InferenceSession": """__init__ compilations get_inputs get_outputs get_overridable_initializers
        get_provider_options get_providers get_session_options program run""",
}


def __getattr__(name: str) -> Any:
    # On first use, so that `convert-model --help` and the runtime do not pay for the converter's imports.
    if name in ("Conversion", "convert"):
        from converter import pipeline

        return getattr(pipeline, name)
    if name == "InferenceSession":
        from converter.session import InferenceSession

        return InferenceSession
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
