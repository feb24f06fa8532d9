import functools
import itertools

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

import tiny
from equalbits import attackers
from equalbits.attackers.attack import Attack, Pairs
from equalbits.codecs import BUILT_IN, Codec, Setup, arms, quantise, symbolic
from equalbits.codecs.calibration import best_temperature, nll
from equalbits.codecs.objectives import Objective, distance_correlation
from equalbits.datasets.splits import Split
from equalbits.files import Refusal
from equalbits.models import accelerate, published
from equalbits.models.split import fingerprint, state
from equalbits.study.settings import AttackSettings, TrainingSettings
from equalbits.train import device, seeded, train

TRAINED = {kind: 16 for kind in BUILT_IN if kind not in ("LOCAL", "PIXELS", "JPEG", "WEBP")} | {"CASCADE": 400}


@functools.cache
def setting(classes=10):
    split = Split(*tiny.images(classes, max(1, 80 // classes)))
    with seeded(classes):
        network = device.place(accelerate(published.network(classes)))
    network.client[0].fit(split.images)
    device.infer(network, np.tile(split.images[::8], (30, 1, 1, 1)), chunk=10)  # settles BatchNorm
    network.eval().requires_grad_(False)
    return network, arms.Splits.of(network.client, split, split)


def build(kind, cap=None, classes=10, training=None, **options):
    return arms.Arm(
        "mine", BUILT_IN.get(kind, kind), options, Setup(setting(classes)[0], cap), training or TrainingSettings(), 1
    )


def jobs_of(built, network, splits):
    batches = arms.loader(built, network, splits.task.split, mirror=True)
    return [arm.job(splits, batches) for arm in built]


def fitted(kind, cap=None, classes=10, **options):
    arm = build(kind, cap, classes, **options)
    return arm, arm.fit(None, setting(classes)[1]), setting(classes)[1].dev.features


@pytest.mark.parametrize(
    ("kind", "cap", "options", "bits"),
    [
        *[(kind, cap, {}, cap) for kind in ("RAW", "BOT", "MATCH", "SPARSE") for cap in (16, 64, 256)],
        ("RAW", None, {"channels": 64, "size": 8, "depth": 8}, 32_768),
        ("BOT", 64, {"channels": 4, "size": 2, "depth": 4}, 64),
        ("BOT", None, {"channels": 16, "size": 2, "depth": 32}, 2048),
        ("TOPK", 16, {}, 13),
        ("TOPK", 64, {}, 58),
        ("TOPK", 256, {"head": "full"}, 148),
        ("TOPK", None, {"depth": 32}, 320),
        *[("TOPK", 64, {"top": k, "depth": 3}, rank + 3 * (k - 1)) for k, rank in enumerate((4, 7, 10, 13, 15), 1)],
        ("LAB", None, {}, 4),
        ("POST", 6, {"head": "separable"}, 6),
        ("POST", 10, {}, 10),
    ],
)
def test_every_codec_takes_its_bits_and_round_trips(kind, cap, options, bits):
    arm, trial, features = fitted(kind, cap, **options)
    sent, fields = arm.transmit(features), device.infer(arm.codec.encode, features)
    assert (trial["bits"], sent.stream.size) == (bits, len(features) * bits // 8)
    assert np.array_equal(sent[:], fields.cpu())
    received = arm.received(sent)
    assert len(received.cpu().unique(dim=0)) == len(fields.cpu().unique(dim=0)), (
        "decoding hides something from attackers"
    )
    if isinstance(arm.codec, symbolic.Symbolic):
        assert np.array_equal(arm.answer(sent)[1], device.infer(arm.codec.head, features).argmax(1).cpu())
    else:  # the server was trained on the very values that it is sent
        torch.testing.assert_close(received, device.infer(lambda rows: arm.codec(rows)[0], features))


@pytest.mark.parametrize("classes", [2, 3, 200])
@pytest.mark.parametrize(("kind", "cap"), [("TOPK", 64), ("LAB", None), ("POST", 10)])
def test_symbolic_codecs_do_not_assume_ten_classes(kind, cap, classes):
    arm, _, features = fitted(kind, cap, classes)
    logits, predictions = arm.answer(arm.transmit(features))
    assert logits.shape[1] == classes
    assert np.array_equal(predictions, device.infer(arm.codec.head, features).argmax(1).cpu())


def test_client_macs_are_the_published_ones_and_no_head_takes_a_hundredth_more():
    assert fitted("TOPK", 64)[1]["client_macs"] == 24_477_696 + 330_240
    assert fitted("POST", 10, head="separable")[1]["client_macs"] <= 1.01 * 24_807_936
    assert fitted("MATCH", 256)[1]["client_macs"] <= 1.01 * 24_807_936


def test_ranks_are_lexicographic():
    orders = torch.tensor(list(itertools.permutations(range(6), 4)))
    assert symbolic.rank_of(orders, 6).tolist() == list(range(360))
    assert torch.equal(symbolic.order_of(torch.arange(360), 6, 4), orders)


@pytest.mark.parametrize("seed", range(8))
def test_cells_are_numpys_quantiles_closed_on_the_right(seed):
    rng = np.random.default_rng(seed)
    depth, values = int(rng.integers(1, 6)), rng.normal(size=rng.integers(20, 200)).clip(0).astype(np.float32)
    cells = quantise.Cells(1, depth)
    cells.fit([torch.from_numpy(values)])
    bounds = np.quantile(values.astype(float), np.linspace(0, 1, 2**depth + 1))
    expected = (values[:, None] > bounds[1:-1].astype(np.float32)).sum(1)
    assert np.array_equal(cells.encode(torch.from_numpy(values)[:, None])[:, 0], expected)
    assert not expected[values == 0].any()
    levels = [values[expected == n].mean() if n in expected else bounds[n : n + 2].mean() for n in range(2**depth)]
    assert np.allclose(cells.decode(torch.arange(2**depth)[:, None])[:, 0], levels, atol=1e-6)


def test_levels_round_half_to_even_and_pass_gradients_straight_through():
    values = torch.tensor([-1, 0, 0.4, 1], requires_grad=True)
    assert quantise.to_level(values, 1).tolist() == [0, 0, 1, 1] and quantise.to_level(values, 2).tolist() == [
        0,
        2,
        2,
        3,
    ]
    assert torch.autograd.grad(quantise.straight_through(values, 1).sum(), values)[0].tolist() == [1] * 4


def test_topk_rebuilds_the_gaps_it_sends_and_puts_other_classes_beyond_them():
    arm, _, features = fitted("TOPK", 64, top=3, depth=16, unsent=2)
    logits = device.infer(arm.codec.head, features)
    rebuilt, sent = arm.received(arm.transmit(features)).chunk(2, 1)
    assert torch.equal(sent.bool(), logits >= logits.topk(3).values[:, -1:])
    gaps = logits - logits.max(1, keepdim=True).values
    torch.testing.assert_close(rebuilt[sent == 1], gaps[sent == 1], atol=1e-5, rtol=1e-3)
    assert torch.allclose(rebuilt[sent == 0], 2 * gaps[sent == 1].min(), rtol=1e-3)


def test_the_label_table_is_smoothed_dev_counts():
    arm, _, features = fitted("LAB")
    logits, sent = arm.answer(arm.transmit(features))
    labels = setting()[1].dev.split.labels
    counts = np.array([[1 + np.sum((sent == mine) & (labels == true)) for true in range(10)] for mine in sent])
    assert np.allclose(np.exp(logits), counts / counts.sum(1, keepdims=True))


def test_the_temperature_undoes_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(20_000, 4)) * 2
    assert best_temperature(1.5 * logits, (logits + rng.gumbel(size=logits.shape)).argmax(1)) == 1.5


@pytest.mark.parametrize("noise", [1, 0])
def test_the_log_loss_does_not_depend_on_the_scale_of_the_logits(noise):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(500, 4)) * 2
    labels = (logits + noise * rng.gumbel(size=logits.shape)).argmax(1)
    losses = [nll(g * logits, labels, best_temperature(g * logits, labels)).mean() for g in (1e-3, 0.05, 500, 1e9)]
    assert losses == pytest.approx([losses[0]] * 4, rel=1e-5) and 0.01 < losses[0] <= nll(logits, labels).mean()
    assert best_temperature(500 * logits, labels[::-1], published=True) == 3


def test_a_quoted_number_is_the_number():
    assert build("TOPK", 16, top="2").bits == build("TOPK", 16, top=2).bits


def test_candidates_are_chosen_by_log_loss_among_the_nearly_most_accurate():
    trials = [{"dev_accuracy": a, "dev_nll": n} for a, n in [(0.7, 0.9), (0.698, 0.8), (0.6978, 0.1), (0.7, 0.8)]]
    assert (arms.choose(trials, True), arms.choose(trials, False)) == (1, 2)


def test_distance_correlation_matches_its_definition():
    a, b = np.random.default_rng(0).normal(size=(2, 30, 4))
    centre = np.eye(30) - 1 / 30
    first, second = (centre @ cdist(rows, rows) @ centre for rows in (a, a**2 + b))
    expected = np.sqrt((first * second).sum() / np.linalg.norm(first) / np.linalg.norm(second))
    assert distance_correlation(torch.tensor(a), torch.tensor(a**2 + b)).item() == pytest.approx(expected, abs=1e-3)


def test_the_adversary_pushes_the_encoder_the_opposite_way_to_the_leaking_code():
    (network, splits), codec = setting(), build("MATCH", 16).codec
    batch = device.infer(network.client[0], splits.dev.split.images), splits.dev.features, splits.dev.labels, None
    leaking, hiding, plain = (
        Objective(codec, TrainingSettings(**o), 16) for o in ({"leak": True}, {"adversary": 3}, {})
    )
    hiding.rival = leaking.rival
    weight = next(codec.head.parameters())
    leak, hide, task = (torch.autograd.grad(device.place(o)(*batch), weight)[0] for o in (leaking, hiding, plain))
    assert leak.abs().max() > 1e-5
    torch.testing.assert_close(hide - task, -3 * leak, atol=1e-6, rtol=1e-3)


def test_training_arms_leaves_the_shared_client_frozen_and_moves_an_own_one():
    network, splits = setting()
    before, shared = fingerprint(network.client), build("BOT", 16, training=TrainingSettings(epochs=1, distil=0.5))
    own = build("TOPK", 16, training=TrainingSettings(epochs=1, end_to_end=True))
    jobs = list(train(jobs_of([shared, own], network, splits), 1))
    assert fingerprint(network.client) == before != fingerprint(own.client)
    assert set(jobs[0].rates) == set(shared.codec.tail.parameters())
    assert list(set(jobs[0].rates.values())) == [pytest.approx(3e-4)]


class Honest(Codec):
    def __init__(self, setup):
        super().__init__(setup)
        self.widths = [1] * 10

    def fit(self, task, dev):
        self.middle = task.features[:, :10].mean((0, 2, 3))

    def encode(self, features):
        return features[:, :10].mean((2, 3)) > self.middle

    def decode(self, fields):
        return fields.float()

    def serve(self, message):
        return message


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"encode": lambda self, h: (h[:, :10, 0, 0] >= 0) * 2}, "2 does not round-trip through a 1-bit field"),
        ({"encode": lambda self, h: h[:, :9, 0, 0] > 0}, "declares 10 fields"),
        ({"encode": lambda self, h: h[:, :10, 0, 0] > h[:, :10, 0, 0].mean(0)}, "one image alone"),
        (
            {"prepare": lambda self, task: setattr(self, "gain", 2), "gain": 1, "serve": lambda s, m: m * s.gain},
            "tensor",
        ),
        ({"serve": lambda self, message: message / 0}, "finite logit"),
    ],
)
def test_a_faulty_codec_is_stopped_by_name(fault, cause):
    assert fitted(Honest, 10)[1]["bits"] == 10
    with pytest.raises(Refusal, match=f"Arm mine: .*{cause}"):
        fitted(type("Faulty", (Honest,), fault), 10)


def test_a_codec_over_its_cap_is_stopped_by_name():
    with pytest.raises(Refusal, match="Arm mine: its format takes 10 bits, over its cap of 9"):
        build(Honest, 9)


def test_everything_trains_under_bf16_and_still_answers_in_float32(monkeypatch):
    monkeypatch.setattr(device, "trains_in_bf16", lambda stock=False: True)
    network, split = setting()[0], Split(*tiny.images(10, 1))
    splits, training = (
        arms.Splits.of(network.client, split, split),
        TrainingSettings(epochs=1, distil=0.5, decorrelate=1),
    )
    built = [build(kind, cap, training=training) for kind, cap in TRAINED.items()]
    built.append(build("BOT", 64, training=TrainingSettings(epochs=1, adversary=1, end_to_end=True), depth=4))
    images = device.resident(split.images)
    pairs = Pairs(device.resident(torch.eye(2).repeat(5, 1)), images)
    attacks = [
        Attack(
            name,
            attackers.BUILT_IN[name],
            AttackSettings(name=name, attacker={"model": name, "epochs": 1}),
            pairs,
            pairs,
            images,
            1,
        )
        for name in ("MLP", "Decoder-S")
    ]
    assert len(list(train([*jobs_of(built, network, splits), *(each.job() for each in attacks)], 1))) == 12
    for arm in built:
        arm.fit(state(arm.learned), splits)
        assert arm.answer(arm.transmit(splits.through(arm.front).dev.features))[0].dtype == np.float32


@pytest.mark.parametrize("kind", TRAINED)
def test_no_codec_reads_a_value_while_it_trains_as_a_cuda_graph_requires(kind):
    # Tensors on the meta device have shapes and no values.
    codec = build(kind, TRAINED[kind]).codec
    objective = Objective(codec, TrainingSettings(distil=0.5), 0).to("meta").train()
    batch = (torch.empty(4, 3, 32, 32), torch.empty(4, 64, 8, 8), torch.zeros(4).long(), torch.empty(4, 10))
    objective(*(part.to("meta") for part in batch)).backward()
    assert codec.capturable and all(weight.grad is not None for weight in codec.learned()[1].parameters())


def test_doubt_is_raised_on_its_share_of_dev_and_lowers_the_servers_confidence_as_dev_says():
    arm, trial, features = fitted("DOUBT", 5, share=0.25)
    fields, labels = arm.transmit(features)[:], setting()[1].dev.split.labels
    leads = -np.diff(device.infer(arm.codec.head, features).topk(2).values.cpu().numpy())[:, 0]
    assert trial["bits"] == 5 and abs(fields[:, 1].mean() - 0.25) < 0.02
    assert leads[fields[:, 1] == 1].max() < leads[fields[:, 1] == 0].min()
    chances = torch.tensor(arm.answer(arm.transmit(features))[0]).softmax(1).amax(1).numpy()
    for doubt in (0, 1):
        right = (fields[:, 0] == labels)[fields[:, 1] == doubt]
        assert chances[fields[:, 1] == doubt] == pytest.approx(
            max(0.1, (right.sum() + 0.5) / (len(right) + 1)), abs=2e-3
        )


def test_an_adversary_against_a_secret_makes_the_code_tell_less_of_it():
    """The secret is the sign of one feature. The code starts as both features, and needs only the other."""

    class Mix(Codec):
        def __init__(self, setup):
            super().__init__(setup)
            self.weights = torch.nn.Parameter(torch.ones(2))

        def forward(self, features):
            message = features * self.weights + torch.randn_like(features) / 2
            return message, torch.nn.functional.pad(4 * message[:, :1], (1, 0))

    def left(adversary):
        with seeded(0):
            features, codec = torch.randn(256, 2).sign(), Mix(Setup(setting(2)[0], 2))
            labels, secret = (features > 0).long().T
            objective = Objective(codec, TrainingSettings(adversary=adversary, against="it"), 2, secret)
            optimiser = torch.optim.Adam(objective.parameters(), 1e-2)
            for _ in range(150):
                optimiser.zero_grad()
                objective(features, features, labels, labels, torch.arange(256)).backward()
                optimiser.step()
        return codec.weights.detach().abs().tolist()

    (kept, hidden), (_, ignored) = left(2), left(0)
    assert hidden < 0.5 < 0.9 < min(kept, ignored)


def test_the_refiner_improves_on_its_decoder_and_its_encoder_gives_the_overheard_values():
    arm, _, features = fitted("RAW", None, channels=64, size=8, depth=8)
    images, messages = device.resident(setting()[1].dev.split.images), arm.received(arm.transmit(features))
    assert (arm.encoder()(attackers.pixels(images[:8])) - messages[:8]).abs().mean() < 1e-4
    settings = AttackSettings(name="R", attacker={"model": "Refiner", "epochs": 2, "options": {"steps": 6}})
    dev, rest = Pairs(messages[:4], images[:4]), Pairs(messages[8:], images[8:])
    attack = Attack("R", attackers.Refiner, settings, rest, dev, rest.images, 1, None, arm.encoder)
    list(train([attack.job()], 1))
    errors = [np.square(attack.redraw(messages[4:8]) - 1.0 * images[4:8].cpu().numpy()).mean()]
    attack.tune()
    errors += [np.square(attack.redraw(messages[4:8]) - 1.0 * images[4:8].cpu().numpy()).mean()]
    assert errors[1] < 0.95 * errors[0]
