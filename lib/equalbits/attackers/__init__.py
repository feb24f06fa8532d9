"""Redrawing images from messages, probing them, and scoring the results. Subclass `Attacker` to add one."""

from equalbits.attackers.base import Attacker, pixels
from equalbits.attackers.decoders import DecoderL, DecoderS
from equalbits.attackers.mlp import MLP
from equalbits.attackers.opener import Opener
from equalbits.attackers.refiner import Refiner
from equalbits.attackers.ridge import Ridge
from equalbits.attackers.small_decoder import DecoderXS
from equalbits.attackers.viewers import Restorer, Viewer

__all__ = ["BUILT_IN", "MLP", "Attacker", "DecoderL", "DecoderS", "DecoderXS", "Opener", "pixels"]

BUILT_IN: dict[str, type[Attacker]] = {
    "MLP": MLP,
    "Decoder-S": DecoderS,
    "Decoder-L": DecoderL,
    "Decoder-XS": DecoderXS,
    "Ridge": Ridge,
    "Refiner": Refiner,
    "Opener": Opener,
    "Viewer": Viewer,
    "Restorer": Restorer,
}
