"""What is stored in an ONNX file's metadata and in an engine's sidecar, key by key.

Users keep these records, so this file imports no working type: no change elsewhere can alter them. Each class has the
name and the fields of the working type that it stores, where they are explained. Once a format is released, any change
here needs a higher FORMAT and a step in `migrations`.
"""

from typing import Literal

from msgspec import Struct

FORMAT = 2

Size = tuple[int, int]
Precision = Literal["fp32", "fp16", "int8"]
Task = Literal["classification", "multi-label", "regression", "segmentation", "matting", "depth", "upscaling"]


class Stored(Struct, forbid_unknown_fields=True):
    """No field has a default: what an earlier format lacks is filled in by its migration."""


class TensorInfo(Stored):
    name: str
    dtype: str
    shape: tuple[int | str, ...]


class SizeRange(Stored):
    smallest: Size
    usual: Size
    largest: Size
    multiple: int


class Preprocessing(Stored):
    resize: Literal["stretch", "cover", "fit", "thumbnail"]
    crop_fraction: float
    interpolation: Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    round_crop_down: bool
    centre_padding: bool
    bgr: bool
    antialias: bool
    pad_colour: tuple[float, ...] | None
    round_size_down: bool
    side_multiple: int
    align_long_axis: bool
    on_white: bool


class LoadOptions(Stored):
    image_size: Size | None
    min_image_size: Size | None
    max_image_size: Size | None
    output: str | None
    stages: tuple[int, ...] | None
    window_size: Size | None
    dialect: str | None
    config: str | None
    weights: str | None
    labels: str | None
    head: str | None
    task: Task | None
    size_multiple: int | None


class Origin(Stored):
    table_windows: tuple[Size, ...]
    qk_scale: float | None
    merges_by_channel: bool


class Stem(Stored):
    channels: int
    patch: Size
    remainder: Literal["crop", "pad"]
    norm_eps: float | None
    position_grid: Size | None
    resize_position: bool


class Stage(Stored):
    width: int
    depth: int
    heads: int
    hidden: int
    window: Size
    shift: Size
    merged_from: int
    shrunk: tuple[bool, bool]


class Output(Stored):
    name: str
    kind: Literal["logits", "embedding", "map", "tokens"]
    stage: int
    norm_eps: float | None
    classes: int
    pooling: Literal["avg", "max", "avgmax", "catavgmax"]


class SwinConfig(Stored):
    version: Literal[1, 2]
    stem: Stem | None
    stages: tuple[Stage, ...]
    outputs: tuple[Output, ...]
    shift_rule: Literal["fixed", "drop_per_axis", "drop_jointly"]
    pad_order: Literal["pad_first", "shift_first"]
    accepts: Literal["any", "window_or_more", "whole_windows"]
    mask_value: float
    eps: float
    merge_eps: float
    activation: Literal["gelu", "gelu_tanh", "relu", "silu"]
    first_stage: int
    first_block: int
    first_shifts: bool


class IslandInfo(Stored):
    prefix: str
    config: SwinConfig
    sizes: SizeRange
    input: str
    outputs: tuple[str, ...]


class PrecisionPlan(Stored):
    precision: Precision
    widened: dict[str, Literal["fp16", "centred", "split", "fp32"]]
    rest: Literal["fp32", "fp16"]
    int8_layers: tuple[str, ...]
    wide_layers: tuple[str, ...]
    fp16_share: float | None


class Rule(Stored):
    precision: Precision
    strict: bool
    tolerance: float


class OutputError(Stored):
    name: str
    largest: float | None
    mean: float | None
    measures: dict[str, float]
    limits: dict[str, float]
    fault: str | None


class Comparison(Stored):
    reference: str
    outputs: tuple[OutputError, ...]


class Report(Stored):
    passed: bool
    rule: Rule
    ran: str
    shapes: tuple[str, ...]
    comparisons: tuple[Comparison, ...]
    groups: dict[str, float | None]
    engine_ran: bool | None
    fault: str | None
    diagnosis: str | None
    error_by_depth: dict[str, float | None]
    remarks: tuple[str, ...]


class Manifest(Stored):
    """An ONNX file's whole record."""

    name: str
    inputs: tuple[TensorInfo, ...]
    input_format: Literal["float", "uint8"]
    sizes: SizeRange | None
    preprocessing: Preprocessing | None
    meanings: dict[str, Literal["scores", "features", "values"]]
    labels: tuple[str, ...]
    task: Task | None
    gives_probabilities: bool
    assumptions: tuple[str, ...]
    source: str | None
    revision: str | None
    source_digest: str | None
    dialect: str | None
    options: LoadOptions
    origin: Origin | None
    unconverted: tuple[str, ...]
    swin_outputs: dict[str, str]
    mask_size: Size | None
    judge: Literal["rule", "pixels", "boxes"]
    picture_bytes: int
    outputs: tuple[TensorInfo, ...]
    islands: tuple[IslandInfo, ...]
    fingerprint: str
    plan: PrecisionPlan
    attention: Literal["native", "plugin"]
    levels: dict[str, str]
    rule: Rule
    references: str | None
    external_data: str | None
    verification: Report | None
    versions: dict[str, str]


class Gpu(Stored):
    name: str
    architecture: int
    driver_version: int


class Target(Stored):
    backend: Literal["tensorrt", "rtx"]
    version: str
    gpu: Gpu | None


class Layers(Stored):
    kernels: int
    fused_attention: int
    tensor_bytes: int | None


class EngineRecord(Stored):
    # First, since a damaged sidecar is recognised by how it starts.
    sha256: str
    onnx_sha256: str
    request: str
    built_from: str
    arguments: tuple[str, ...]
    target: Target
    batches: tuple[int, int, int]
    manifest: Manifest
    why: str
    layers: Layers | None


class Sidecar(Stored):
    """A sidecar's whole record."""

    engine: EngineRecord
    replacing: EngineRecord | None
