"""Message formats. Subclass `Codec` to add one."""

from equalbits.codecs.activations import Bottleneck, Raw, Sparse
from equalbits.codecs.alternatives import PICTURES, Cascade, Local
from equalbits.codecs.base import Codec, Sample, Setup
from equalbits.codecs.matched import Match
from equalbits.codecs.symbolic import Doubt, Label, Posterior, TopK

__all__ = ["BUILT_IN", "Bottleneck", "Codec", "Label", "Match", "Posterior", "Raw", "Sample", "Setup", "Sparse", "TopK"]

BUILT_IN: dict[str, type[Codec]] = {
    "RAW": Raw,
    "BOT": Bottleneck,
    "SPARSE": Sparse,
    "TOPK": TopK,
    "LAB": Label,
    "DOUBT": Doubt,
    "POST": Posterior,
    "MATCH": Match,
    "LOCAL": Local,
    **PICTURES,
    "CASCADE": Cascade,
}
