"""Redrawing images from messages, probing them, and scoring the results. Subclass `Attacker` to add one."""

from equalbits.attackers.base import Attacker, pixels
from equalbits.attackers.decoders import DecoderL, DecoderS, DecoderXS
from equalbits.attackers.mlp import MLP
from equalbits.attackers.opener import Opener

__all__ = ["BUILT_IN", "MLP", "Attacker", "DecoderL", "DecoderS", "DecoderXS", "Opener", "pixels"]

BUILT_IN: dict[str, type[Attacker]] = {
    "MLP": MLP,
    "Decoder-S": DecoderS,
    "Decoder-L": DecoderL,
    "Decoder-XS": DecoderXS,
    "Opener": Opener,
}
