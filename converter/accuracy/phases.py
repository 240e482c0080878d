"""The phase of a spectrum, which rounding noise decides wherever a bin is empty or real."""

from converter.graph.ir import Graph, Value

PHASE_IS_NOISE = "it depends on the phase of a Fourier transform, which is rounding noise where a bin is near zero"


def after_phases(graph: Graph) -> set[Value]:
    """The values that depend on an arc tangent of a spectrum."""
    spectra: set[Value] = set()
    found: set[Value] = set()
    for node in graph.nodes:
        if node.is_sizes:
            continue
        if node.op_type in ("STFT", "DFT") or not spectra.isdisjoint(node.operands):
            spectra.update(node.outputs)
        if (node.op_type == "Atan" and node.output in spectra) or not found.isdisjoint(node.operands):
            found.update(node.outputs)
    return found
