"""From PyTorch to ONNX graphs, and running those graphs faithfully on a CPU."""
