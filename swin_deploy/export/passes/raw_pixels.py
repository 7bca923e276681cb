"""Take uint8 NHWC pictures, and normalise them in the graph in fp32."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from swin_deploy.export.graphs import Builder, supplant, tidy
from swin_deploy.pictures import Preprocessing


def raw_pixels(graph: gs.Graph, preprocessing: Preprocessing) -> int:
    """Expects the first input to be NCHW pictures."""
    normalised, add = graph.inputs[0], Builder(graph, "normalise")
    if len(normalised.shape) != 4 or normalised.shape[1] != len(preprocessing.mean):
        return 0
    batch, channels, height, width = normalised.shape
    graph.inputs[0] = gs.Variable(normalised.name, np.dtype(np.uint8), [batch, height, width, channels])
    normalised.name = f"/normalise/{normalised.name}"
    # TensorRT allows uint8 only as an input that is cast at once.
    x = add("Transpose", add("Cast", graph.inputs[0], to=onnx.TensorProto.FLOAT), perm=[0, 3, 1, 2])
    if preprocessing.bgr:
        x = add("Gather", x, list(range(channels))[::-1], axis=1)
    mean, std = preprocessing.raw_statistics()
    supplant(normalised, add("Div", add("Sub", x, mean), std))
    tidy(graph)
    return 1
