"""State the precision plan as types in the graph, which a strongly typed build must obey."""

from collections.abc import Collection

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import torch

from swin_deploy.export.graphs import HALF, SINGLE, Builder, Scope, data_tensors, is_float, scope_of, supplant, tidy
from swin_deploy.models.parts import NARROW_STEPS
from swin_deploy.spec.contract import NAMESPACE, KernelSpec

# From the product of queries and keys to their softmax.
WEIGHING_STEP = "weighing"
# A centred part moves its tokens to and from the windows in fp32.
_CENTRED_STEPS = ("query", "key", "value", "attend", "proj")


def apply_precision(graph: gs.Graph, narrow_parts: Collection[str], centred: Collection[str] = ()) -> int:
    """Expects to find fp16 work in each of `narrow_parts`. `centred` are those that have had `centre_values`."""
    data = data_tensors(graph)
    # Of the floating-point tensors so far. Shapes and indices are not in it, and are never cast.
    types = {tensor.name: np.dtype(tensor.dtype) for tensor in graph.tensors().values() if is_float(tensor)}
    types[graph.inputs[0].name] = SINGLE
    converted: dict[tuple[str, np.dtype], gs.Tensor] = {}
    narrowed: set[str] = set()
    for node in list(graph.nodes):
        output, scope = node.outputs[0], scope_of(node)
        if output.name not in data:
            # A bias that is spread over the windows at run time stays in fp32 until tokens meet it.
            if node.op != "Shape" and node.inputs[0].name in types:
                types[output.name] = SINGLE
            continue
        if node.domain == NAMESPACE:
            spec = KernelSpec.from_json(node.attrs["spec"])
            wanted = [np.dtype(name) for name in spec.input_types().values()]
            types[output.name] = np.dtype(spec.output_type)
            # ONNX cannot infer a plugin's result.
            output.dtype = types[output.name]
            output.shape = output.shape or [None, None, None, spec.outputs]
        else:
            types[output.name] = HALF if _is_narrow(node.op, scope, narrow_parts, centred) else SINGLE
            wanted = [types[output.name] for _ in node.inputs]
        if HALF in wanted:
            narrowed.add(scope.part)
        for at, (tensor, dtype) in enumerate(zip(list(node.inputs), wanted, strict=True)):
            if tensor.name not in types or types[tensor.name] == dtype:
                continue
            if (tensor.name, dtype) not in converted:
                converted[tensor.name, dtype] = convert(Builder(graph, *scope.path), tensor, dtype)
            node.inputs[at] = converted[tensor.name, dtype]
    narrow_outputs = [tensor for tensor in graph.outputs if types.get(tensor.name) == HALF]
    for output in narrow_outputs:
        # A piece of a Swin may end in a merge's product, with no step behind it that would widen it.
        (node,) = output.inputs
        node.outputs[0] = gs.Variable(f"{output.name}.float16", HALF)
        supplant(output, convert(Builder(graph, *scope_of(node).path), node.outputs[0], SINGLE))
    if converted or narrow_outputs:
        tidy(graph)
    return len(narrowed.intersection(narrow_parts))


def _is_narrow(op: str, scope: Scope, narrow_parts: Collection[str], centred: Collection[str]) -> bool:
    # Squares of queries and keys overflow fp16, and V2 multiplies their error by up to 100.
    if "cosine" in scope.steps:
        return False
    # Rounding the biased scores doubles Swin-T's largest error. TensorRT still fuses, if their product is fp16.
    if WEIGHING_STEP in scope.steps:
        return False
    # Biases and GELU lie in a GEMM's epilogue, so fp32 saves a rounding and costs TensorRT nothing.
    if "activation" in scope.steps or (op == "Add" and scope.steps[:1] in (("proj",), ("fc1",), ("fc2",))):
        return False
    if scope.part in centred:
        return scope.steps[-1] in _CENTRED_STEPS
    return scope.part in narrow_parts and scope.steps[0] in NARROW_STEPS


def convert(add: Builder, tensor: gs.Tensor, dtype: np.dtype) -> gs.Tensor:
    if isinstance(tensor, gs.Constant):
        # Ten times as fast as NumPy's conversion.
        values = torch.tensor(tensor.values, dtype=getattr(torch, dtype.name)).numpy()
        return gs.Constant(f"{tensor.name}.{dtype.name}", values)
    cast = add("Cast", tensor, to=onnx.helper.np_dtype_to_tensor_dtype(dtype))
    cast.dtype = dtype
    return cast
