"""ScopeFuse: converts ONNX and TensorFlow models to HLIR, with their blocks fused and their numbers checked."""
