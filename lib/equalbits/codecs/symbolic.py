"""Messages about classes. The client classifies with a head, and the formats differ in how much of that they tell."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from equalbits.codecs.base import Codec, Sample, Setup
from equalbits.codecs.calibration import best_temperature
from equalbits.codecs.heads import HEADS, default_head, make_head
from equalbits.codecs.quantise import FLOAT, Cells, from_level, to_level
from equalbits.train.device import resident


def bits_for(choices: int) -> int:
    return (choices - 1).bit_length()


def rank_of(order: Tensor, classes: int) -> Tensor:
    """The lexicographic rank of each row of distinct classes, among all rows of that length."""
    rank = torch.zeros_like(order[:, 0])
    for place in range(order.shape[1]):
        rank = rank * (classes - place) + order[:, place] - (order[:, :place] < order[:, place, None]).sum(1)
    return rank


def order_of(rank: Tensor, classes: int, length: int) -> Tensor:
    order = rank.new_empty(len(rank), 0)
    for place in reversed(range(length)):
        rank, digit = rank // (classes - place), (rank % (classes - place))[:, None]
        order = torch.cat([digit, order + (order >= digit)], 1)
    return order


class Symbolic(Codec):
    """The head trains on its float logits, so every format shares one training of it."""

    capturable = True
    accuracy_first = False

    def __init__(self, setup: Setup, head: str | None) -> None:
        super().__init__(setup)
        self.kind, self.classes = head or default_head(setup), setup.classes
        self.head = make_head(self.kind, setup, setup.classes)

    def learned(self) -> tuple[str, nn.Module]:
        return f"{self.kind} head", self.head

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.head(features)
        return logits, logits


class TopK(Symbolic):
    """TOPK: the best classes and their gaps below the first, at `depth` bits a gap.

    Without `top` it is the format all(depth), and at depth 32 the logits themselves. With it, it is top(top, depth),
    and a class not sent gets `unsent` times the last rank's largest gap.
    """

    def __init__(
        self,
        setup: Setup,
        top: int | None = None,
        depth: int | None = None,
        unsent: float = 1.5,
        head: str | None = None,
    ) -> None:
        super().__init__(setup, head)
        classes = self.classes
        if top is None and depth is None and setup.bits < bits_for(classes) + classes - 1:
            top = min(classes, 5, max(1, setup.bits // (bits_for(classes) + 2)))  # too many classes for a gap each
        if top is not None and not 1 <= top <= classes:
            raise ValueError(f"top must be from 1 to {classes}, the number of classes")
        first, gaps = bits_for(math.perm(classes, top or 1)), (top or classes) - 1
        self.top, self.unsent = top, unsent
        self.depth = depth or max(1, min(16, (setup.bits - first) // max(gaps, 1)))
        self.exact = self.depth == FLOAT and top is None
        self.widths = [FLOAT] * classes if self.exact else [first] + [self.depth] * gaps
        self.cells = Cells(gaps if top else classes, 1 if self.exact else self.depth)

    def describe(self) -> str:
        best = f"its {self.top} best classes as one number" if self.top else "its best class"
        gaps = (
            f"{best}. For each {'later one' if self.top else 'other class'}, it adds the gap below the best logit, as "
            f"one of {2**self.depth:,} equally likely cells. The server takes minus the cells' means as its logits"
        )
        return f"The client runs {HEADS[self.kind]}. It sends {'its logits as floats' if self.exact else gaps}."

    def meanings(self) -> list[str]:
        if self.exact:
            return [f"float32 logit of class {index}" for index in range(self.classes)]
        first, other = ("rank of the best classes", "runner-up") if self.top else ("best class", "other class")
        return [first, *(f"cell of the gap to {other} {index}" for index in range(1, len(self.widths)))]

    def values(self) -> list[int]:
        return super().values() if self.exact else [math.perm(self.classes, self.top or 1), *super().values()[1:]]

    def _gaps(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The classes that the first field names, and a gap for each slot of the cells."""
        order = logits.argmax(1, keepdim=True)
        for _ in range(1, self.top or 1):  # ties go to the lower class, as in a stable sort, which ONNX lacks
            order = torch.cat([order, logits.scatter(1, order, -math.inf).argmax(1, keepdim=True)], 1)
        ranked = logits.gather(1, order)
        return order, ranked[:, :1] - (ranked[:, 1:] if self.top else logits)

    def _others(self, first: Tensor) -> Tensor:
        places = torch.arange(self.classes - 1, device=first.device)
        return places + (places >= first)

    def fit(self, task: Sample, dev: Sample) -> None:
        order, gaps = self._gaps(task.apply(self.head))
        self.cells.fit(slot if self.top else slot[order[:, 0] != index] for index, slot in enumerate(gaps.unbind(1)))

    def encode(self, features: Tensor) -> Tensor:
        logits = self.head(features)
        if self.exact:
            return to_level(logits, FLOAT)
        order, gaps = self._gaps(logits)
        cells = self.cells.encode(gaps)
        return torch.cat(
            [rank_of(order, self.classes)[:, None], cells if self.top else cells.gather(1, self._others(order))], 1
        )

    def decode(self, fields: Tensor) -> Tensor:
        """The rebuilt logits, then a mask of the classes sent."""
        if self.exact:
            return functional.pad(from_level(fields, FLOAT), (0, self.classes), value=1)
        order, blank = order_of(fields[:, 0], self.classes, self.top or 1), fields.new_zeros(len(fields), self.classes)
        if self.top:
            beyond = self.unsent * (self.cells.levels[-1, -1] if self.top > 1 else 1.0)
            gaps = (blank + beyond).scatter(1, order[:, 1:], self.cells.decode(fields[:, 1:]))
            sent = blank.scatter(1, order, 1)
        else:
            gaps, sent = self.cells.decode(blank.scatter(1, self._others(order), fields[:, 1:])), blank + 1
        # A gap of exactly 0 would hide which class came first.
        return torch.cat([-gaps.clamp(min=1e-12).scatter(1, order[:, :1], 0), sent], 1)

    def serve(self, message: Tensor) -> Tensor:
        return message[:, : self.classes]


class Label(Symbolic):
    """LAB: the head's first class. The server's logits are how often each true class came with it on dev."""

    def __init__(self, setup: Setup, head: str | None = None) -> None:
        super().__init__(setup, head)
        self.widths = [bits_for(self.classes)]

    def describe(self) -> str:
        return (
            f"The client runs {HEADS[self.kind]}. It sends its best class. The server answers with that class, and its "
            "probabilities are how often each true class came with it on dev."
        )

    def meanings(self) -> list[str]:
        return ["best class"]

    def values(self) -> list[int]:
        return [self.classes]

    def fit(self, task: Sample, dev: Sample) -> None:
        pairs = dev.apply(self.encode)[:, 0] * self.classes + dev.labels
        counts = pairs.bincount(minlength=self.classes**2).view(self.classes, -1) + 1
        self.table = (counts / counts.sum(1, keepdim=True)).log()

    def encode(self, features: Tensor) -> Tensor:
        return self.head(features).argmax(1, keepdim=True)

    def decode(self, fields: Tensor) -> Tensor:
        return functional.one_hot(fields[:, 0], self.classes).float()

    def serve(self, message: Tensor) -> Tensor:
        return self.table[message.argmax(1)]

    def predict(self, message: Tensor, logits: Tensor) -> Tensor:
        return message.argmax(1)


class Doubt(Label):
    """DOUBT: the head's first class, and one bit that is set for the `share` of images that it is least sure of."""

    def __init__(self, setup: Setup, head: str | None = None, share: float = 0.05) -> None:
        super().__init__(setup, head)
        if not 0 < share < 1:
            raise ValueError("share must lie between 0 and 1")
        self.widths, self.share = [*self.widths, 1], share

    def describe(self) -> str:
        return (
            f"The client runs {HEADS[self.kind]}. It sends its best class, and one bit for whether that leads the next "
            f"by less than it does on {1 - self.share:.0%} of dev. The server gives the class the probability that it "
            "had on dev with that bit, and shares out the rest evenly."
        )

    def meanings(self) -> list[str]:
        return [*super().meanings(), "whether the head is in doubt"]

    def values(self) -> list[int]:
        return [self.classes, 2]

    def _lead(self, logits: Tensor) -> Tensor:
        return (best := logits.topk(2).values)[:, :1] - best[:, 1:]

    def fit(self, task: Sample, dev: Sample) -> None:
        leads = self._lead(dev.apply(self.head))[:, 0].sort().values
        place = min(int(self.share * len(leads)), len(leads) - 2)
        self.threshold = leads[max(place, 0) : place + 2].mean()
        guesses, doubts = dev.apply(self.encode).unbind(1)
        right, sent = (doubts[rows].bincount(minlength=2) for rows in (guesses == dev.labels, slice(None)))
        self.odds = ((right + 0.5) / (sent - right + 0.5) * (self.classes - 1)).log().clamp(min=0.01)

    def encode(self, features: Tensor) -> Tensor:
        logits = self.head(features)
        return torch.cat([logits.argmax(1, keepdim=True), (self._lead(logits) < self.threshold).long()], 1)

    def decode(self, fields: Tensor) -> Tensor:
        return torch.cat([super().decode(fields), fields[:, 1:].float()], 1)

    def serve(self, message: Tensor) -> Tensor:
        return message[:, :-1] * self.odds[message[:, -1:].long()]

    def predict(self, message: Tensor, logits: Tensor) -> Tensor:
        return logits.argmax(1)


class Posterior(Symbolic):
    """POST: which of a few class distributions is nearest to the head's, among those with the same first class."""

    def __init__(self, setup: Setup, head: str | None = None) -> None:
        super().__init__(setup, head)
        if not bits_for(self.classes) <= setup.bits <= 16:
            raise ValueError(f"its cap must be from {bits_for(self.classes)} to 16 bits")
        self.widths, self.each = [setup.bits], 2**setup.bits // self.classes

    def describe(self) -> str:
        return (
            f"The client runs {HEADS[self.kind]}. For each best class, k-means under KL divergence has found "
            f"{self.each} typical sets of class probabilities on task. It sends the number of the nearest, which the "
            "server looks up."
        )

    def meanings(self) -> list[str]:
        return [f"{self.each} × best class + the nearest of its {self.each} distributions"]

    def values(self) -> list[int]:
        return [self.each * self.classes]

    def fit(self, task: Sample, dev: Sample) -> None:
        # Within the grid: a free temperature would flatten a weak head's beliefs until their first class was lost.
        logits = dev.apply(self.head).cpu().numpy()
        temperature = best_temperature(logits, dev.labels.cpu().numpy(), published=True)
        beliefs = (task.apply(self.head) / temperature).softmax(1).cpu()
        books = [self._cluster(beliefs[beliefs.argmax(1) == first], first) for first in range(self.classes)]
        self.book, self.temperature = resident(torch.stack(books).log()), torch.tensor(temperature)

    def _cluster(self, beliefs: Tensor, first: int) -> Tensor:
        """k-means under KL divergence, whose centres are plain means. They start evenly spread over confidence."""
        if not len(beliefs):
            beliefs = torch.eye(self.classes)[None, first]
        beliefs = beliefs[beliefs[:, first].argsort(stable=True)].clamp(min=1e-12)
        centres = beliefs[((torch.arange(self.each) + 0.5) * len(beliefs) / self.each).long()]
        for _ in range(50):
            nearest = (beliefs @ centres.log().T).argmax(1)
            sums, sizes = (
                torch.zeros_like(centres).index_add(0, nearest, beliefs),
                nearest.bincount(minlength=self.each),
            )
            centres = torch.where(sizes[:, None] > 0, sums / sizes[:, None], centres)
        return centres

    def encode(self, features: Tensor) -> Tensor:
        beliefs = (self.head(features) / self.temperature).softmax(1)
        first = beliefs.argmax(1, keepdim=True)
        return first * self.each + self.book[first[:, 0]].bmm(beliefs[:, :, None]).argmax(1)

    def decode(self, fields: Tensor) -> Tensor:
        return self.book.flatten(0, 1)[fields[:, 0]]

    def serve(self, message: Tensor) -> Tensor:
        return message
