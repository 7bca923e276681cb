"""The precision plan: how wide each part of a network computes."""

from dataclasses import dataclass, field
from typing import Literal

Precision = Literal["fp32", "fp16", "int8"]
Mode = Literal["fp16", "centred", "split", "fp32"]
"""`split` is for plugins. `centred` is for native attention: fp16, with each window's mean taken round it in fp32."""
PLAIN_FP16 = ("fp16", "centred")
_SAID = {"centred": "centred", "split": "widened to split fp16", "fp32": "widened to fp32"}
PRECISIONS = ("fp32", "fp16", "int8")


@dataclass(frozen=True)
class PrecisionPlan:
    """In fp16, the GEMMs and attention are narrow; the stem, norms, residual stream and outputs stay in fp32."""

    precision: Precision = "fp32"
    widened: dict[str, Mode] = field(default_factory=dict)
    """The parts that need more than the fixed recipe."""
    rest: Literal["fp32", "fp16"] = "fp32"
    """For the GEMMs and convolutions of a whole model that lie outside its Swin."""
    int8_layers: tuple[str, ...] = ()
    wide_layers: tuple[str, ...] = ()
    """In int8, the GEMMs that were left in floating point."""
    fp16_share: float | None = None
    """Of the Swin's multiplications."""

    @property
    def label(self) -> str:
        """In a word, which is `fp16` only if some of it is."""
        return "split fp16" if self.precision == "fp16" and self.fp16_share == 0 else self.precision

    def mode(self, part: str) -> Mode:
        return self.widened.get(part, "fp16") if self.precision == "fp16" else "fp32"

    def __str__(self) -> str:
        if self.precision == "int8":
            total = len(self.int8_layers) + len(self.wide_layers)
            wide = f"; floating point: {', '.join(self.wide_layers)}" if self.wide_layers else ""
            return f"int8 in {len(self.int8_layers)} of {total} block and merge GEMMs{wide}"
        if self.precision == "fp32":
            return "fp32"
        share = "" if self.fp16_share is None else f" for {self.fp16_share:.1%} of the Swin's arithmetic"
        text = f"plain fp16{share}; fp32 stem, norms, residual stream and head"
        for mode, said in _SAID.items():
            if parts := [part for part, widened in self.widened.items() if widened == mode]:
                text += f"; {said} ({len(parts)}): {', '.join(parts)}"
        return text + ("; fp16 GEMMs and convolutions outside the Swin" if self.rest == "fp16" else "")
