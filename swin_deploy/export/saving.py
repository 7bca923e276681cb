"""A graph to an ONNX file."""

from pathlib import Path

import onnx
import onnx_graphsurgeon as gs
from onnx.external_data_helper import ExternalDataInfo, save_external_data, set_external_data

from swin_deploy.artifacts import onnx_files
from swin_deploy.export.graphs import OPSET, redirect
from swin_deploy.export.migrations import migrate_nodes
from swin_deploy.spec.architecture import ceil_div
from swin_deploy.spec.arrays import Arrays
from swin_deploy.spec.contract import NAMESPACE, NODE_VERSION
from swin_deploy.system import storage

# The IR that opset 20 came with; older TensorRT and onnxruntime releases refuse newer ones.
IR_VERSION = 9
_SMALL_BYTES = 1024
_ALIGNMENT = 4096


def to_model(graph: gs.Graph) -> onnx.ModelProto:
    model = gs.export_onnx(graph, do_type_check=False, ir_version=IR_VERSION)
    model.producer_name, model.producer_version = "swin-deploy", ""
    if not graph.import_domains:
        model.opset_import[0].version = OPSET
    standard = [opset for opset in model.opset_import if opset.domain != NAMESPACE]
    if any(node.domain == NAMESPACE for node in graph.nodes):
        del model.opset_import[:]
        model.opset_import.extend([*standard, onnx.helper.make_opsetid(NAMESPACE, NODE_VERSION)])
    return model


def _large_constants(graph: gs.Graph) -> list[gs.Constant]:
    constants = (tensor for tensor in graph.tensors().values() if isinstance(tensor, gs.Constant))
    return [constant for constant in constants if constant.values.nbytes > _SMALL_BYTES]


def skeleton(graph: gs.Graph) -> onnx.ModelProto:
    """With its weights as inputs, which makes it small."""
    copy = graph.copy()
    for constant in _large_constants(copy):
        copy.inputs.append(gs.Variable(constant.name, constant.dtype, constant.shape))
        redirect(constant, copy.inputs[-1])
    return to_model(copy)


def apart_from_weights(graph: gs.Graph) -> tuple[onnx.ModelProto, Arrays]:
    """For onnxruntime, which takes arrays from memory far sooner than protobuf can write and read them."""
    weights = _large_constants(graph)
    model = _with_initializers(graph, [_pointer(weight, "memory") for weight in weights])
    return model, {weight.name: weight.values for weight in weights}


def _with_initializers(graph: gs.Graph, pointers: list[onnx.TensorProto]) -> onnx.ModelProto:
    model = skeleton(graph)
    del model.graph.input[len(graph.inputs) :]
    model.graph.initializer.extend(pointers)
    return model


def _pointer(weight: gs.Constant, file: str, offset: int | None = None, length: int | None = None) -> onnx.TensorProto:
    kind = onnx.helper.np_dtype_to_tensor_dtype(weight.values.dtype)
    tensor = onnx.TensorProto(name=weight.name, data_type=kind, dims=weight.shape, raw_data=b"")
    set_external_data(tensor, file, offset, length)
    # The helper wants this field set, and ONNX's checker wants it absent.
    tensor.ClearField("raw_data")
    return tensor


def save(graph: gs.Graph, path: Path, metadata: dict[str, str] | None = None) -> str | None:
    """Returns the name of the external data file, if the weights need one."""
    large, data_name = _large_constants(graph), None
    if sum(constant.values.nbytes for constant in large) <= onnx_files.MAX_INLINE_BYTES:
        model = to_model(graph)
    else:
        # Protobuf cannot copy a message this large, so the weights never enter the model.
        pointers, data_name = _save_weights(large, path)
        model = _with_initializers(graph, pointers)
    onnx.helper.set_model_props(model, metadata or {})
    onnx.save(model, path, format="protobuf")
    return data_name


def _save_weights(weights: list[gs.Constant], beside: Path) -> tuple[list[onnx.TensorProto], str]:
    """Writes one data file. Returns the tensors that point into it, and its name."""
    data = beside.with_suffix(".data")
    # ONNX would create it for its owner alone, and a server often runs as another user.
    data.write_bytes(b"")
    places = []
    for weight in weights:
        tensor = onnx.numpy_helper.from_array(weight.values, weight.name)
        set_external_data(tensor, data.name, offset=ceil_div(data.stat().st_size, _ALIGNMENT) * _ALIGNMENT)
        save_external_data(tensor, str(data.parent))
        places.append(ExternalDataInfo(tensor))
    name = storage.name_by_content(data, beside, ".data").name
    return [_pointer(weight, name, at.offset, at.length) for weight, at in zip(weights, places, strict=True)], name


def read_graph(path: Path) -> gs.Graph:
    return migrate_nodes(gs.import_onnx(onnx_files.read_model(path)))
