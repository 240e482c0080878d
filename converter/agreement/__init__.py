"""What it means that two implementations agree: the inputs that tell them apart, the tolerances, the comparison.

The probes of fusions, of ONNX forms and of kernels use this, and so does the check. It knows arrays only.
"""
