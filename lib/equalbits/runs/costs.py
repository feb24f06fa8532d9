"""Every unit of a seed that takes training, with a rough cost from which the time left is estimated."""

from collections.abc import Iterator

from equalbits.attackers.attack import epochs_of
from equalbits.codecs.base import Pretrained
from equalbits.runs.cache import Cache, Unit


def trainings(cache: Cache) -> Iterator[tuple[Unit, float]]:
    """Costs are multiply-accumulates at the network's pace, for images of the published size."""
    plan, study = cache.plan, cache.study
    task, aux, test = (plan.data.sizes[split] for split in ("task", "aux", "test"))
    for name, count in study.networks.items():
        yield cache.network(name), 120e6 * task * (1 if plan.pretrained(name) else count)
    outlines = [plan.outline(arm, options) for arm in plan.arms for options in plan.candidates(arm)]
    learners = {cache.weights(outline).path: outline for outline in outlines if outline.trains}
    epochs = [arm.training.epochs for arm in learners.values()]
    for arm in learners.values():
        copies = sum(isinstance(part, Pretrained) for part in arm.learned.modules())
        client = 30e6 * max(epochs) / sum(epochs)  # one pass serves every arm that is still learning
        yield cache.weights(arm), (13e6 + 20e6 * copies + client) * task * arm.training.epochs
    scoring = test * (25e6 + 6e3 * test * study.rank + 60e6 * bool(study.judge_epochs))
    for attack in plan.attacks():
        kind, pairs = plan.attacker(attack)[0], attack.pairs or aux * (1 + study.mirrors + attack.attacker.queries)
        seen = pairs * epochs_of(kind, attack, pairs, study.published)
        yield cache.attack(attack), 4 * kind.cost_at(plan.bits(attack.arm)) * seen + scoring
    yield from ((cache.probe(*probe), 30e6 * aux) for probe in plan.probes())
