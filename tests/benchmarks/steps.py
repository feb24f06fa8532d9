"""Milliseconds a training step: three baselines in stock PyTorch, and the product's own loop.

plain     eager float32, with the data already on the device
eager     adds bf16 autocast where the hardware has it, channels-last and a fused optimiser
compiled  adds torch.compile to that
ours      `equalbits.train.train` as a study calls it, so the time of a step divided by the units in flight
"""

import argparse
import dataclasses
import itertools
import json
import statistics
import time
from unittest import mock

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from equalbits import attackers, train
from equalbits.attackers.attack import Attack, Pairs
from equalbits.datasets.splits import Split
from equalbits.models import accelerate, fused, published
from equalbits.study.settings import AttackerSettings, AttackSettings
from equalbits.train import device

MODELS, BATCH = ("network", "Decoder-S", "Decoder-L"), 128
LOOPS = ("plain", "eager", "compiled")
GPU = device.device().type == "cuda"
STEPS, ROUNDS = (100, 6) if GPU else (3, 6)  # the first round warms up, and the median of the others is reported
RNG = np.random.default_rng(0)
SPLIT = Split(RNG.integers(0, 256, (STEPS * BATCH, 32, 32, 3), np.uint8), RNG.integers(0, 10, STEPS * BATCH))
PAIRS = Pairs(device.resident(torch.randn(STEPS * BATCH, 16, 2, 2).sign()), device.resident(SPLIT.images))


def now():
    if device.device().type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter()


def per_step(times, steps):
    return 1000 * statistics.median(np.diff(times)) / steps


def stage(inputs, outputs):
    convolutions = (nn.Conv2d(channels, outputs, 3, padding=1, bias=False) for channels in (inputs, outputs))
    return [layer for conv in convolutions for layer in (conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))]


def stock_model(name):
    if name == "network":
        stages = [[*stage(*widths), nn.MaxPool2d(2)] for widths in itertools.pairwise((3, 32, 64, 128))]
        return nn.Sequential(*itertools.chain(*stages), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))
    widths = [width * (2 if name == "Decoder-L" else 1) for width in (256, 128, 64, 32)]
    layers = [nn.Upsample(4), nn.Conv2d(16, widths[0], 1), *stage(widths[0], widths[0])]
    for pair in itertools.pairwise(widths):
        layers += [nn.Upsample(scale_factor=2), *stage(*pair)]
    return nn.Sequential(*layers, nn.Conv2d(widths[-1], 3, 3, padding=1), nn.Sigmoid())


def baseline(name, loop):
    """One step of a stock loop, as a function of the batch's rows."""
    tuned = loop != "plain"
    layout = torch.channels_last if tuned else torch.contiguous_format
    model, draw = (
        stock_model(name).to(device.device(), memory_format=layout),
        published.augmented("", SPLIT, mirror=True).batch,
    )
    if name == "network":
        optimiser = torch.optim.SGD(
            model.parameters(), 0.05, 0.9, nesterov=True, weight_decay=5e-4, fused=tuned or None
        )
    else:
        optimiser = torch.optim.Adam(model.parameters(), fused=tuned or None)

    kind, bf16 = device.device().type, tuned and device.has_bf16()
    criterion = functional.cross_entropy if name == "network" else functional.mse_loss

    def loss(inputs, targets):
        with torch.autocast(kind, torch.bfloat16, enabled=bf16):
            return criterion(model(inputs), targets)

    loss = torch.compile(loss, mode="reduce-overhead") if loop == "compiled" else loss

    def step(rows):
        if name == "network":
            images, targets = draw(rows, torch.randint_like(rows, 2**31))
            inputs = (attackers.pixels(images) - 0.47) / 0.25
        else:
            inputs, targets = (
                PAIRS.messages[rows],
                attackers.pixels(PAIRS.images[rows]).contiguous(memory_format=layout),
            )
        optimiser.zero_grad()
        loss(inputs.contiguous(memory_format=layout), targets).backward()
        optimiser.step()

    return step


def time_baseline(name, loop):
    step, times = baseline(name, loop), []
    for _ in range(ROUNDS):
        for rows in torch.randperm(STEPS * BATCH, device=device.device()).split(BATCH):
            step(rows)
        times.append(now())
    return per_step(times, STEPS)


def our_job(name):
    if name != "network":
        settings = AttackSettings(name=name, attacker=AttackerSettings(model=name, epochs=ROUNDS))
        return Attack(name, attackers.BUILT_IN[name], settings, PAIRS, PAIRS, PAIRS.images, 0).job()
    model, recipe = accelerate(device.place(published.network(10))), train.Recipe("sgd", ROUNDS, 0.05, 5e-4, 2)
    batches = published.augmented(name, SPLIT, mirror=True)
    return train.Job(name, model, recipe, batches, lambda x, y: functional.cross_entropy(model(x), y), compiled=True)


def time_ours(name, units):
    jobs, times = [our_job(name) for _ in range(units)], []
    for job in jobs:
        job.recipe, job.dev_loss = dataclasses.replace(job.recipe, select_every=1), None
    # The loop calls this at the end of each epoch, which makes it a clock.
    jobs[-1].dev_loss = lambda: times.append(now()) or 0.0
    list(train.train(jobs, 0))
    return per_step(times, STEPS * units)


def executed_flops(name):
    """PyTorch counts its own products. Those of the CPU kernels follow from their tiles and points."""
    job, rows, ours = our_job(name), torch.arange(BATCH, device=device.device()), []

    def convolve(maps, weight, scale, convolve=fused.Pending.convolve):
        images, channels, side, _ = maps.maps.shape
        passes = 2 if channels == 3 else 3  # an image needs no gradient
        ours.append(2 * passes * images * (side * scale // 4 * (7 - scale)) ** 2 * weight[..., 0, 0].numel())
        return convolve(maps, weight, scale)

    job.model.train()
    with (
        mock.patch.object(fused.Pending, "convolve", convolve),
        FlopCounterMode(display=False) as counter,
        device.autocast(),
    ):
        job.loss(*job.loader.batch(rows, rows)).backward()
    return counter.get_total_flops() + sum(ours)


def matmul_rate():
    """Operations a second in a large square product, at the precision that training uses."""
    side, precision = 8192 if GPU else 2048, torch.bfloat16 if device.trains_in_bf16() else torch.float32
    square = torch.randn(side, side, device=device.device(), dtype=precision)
    return 2 * side**3 / min(np.diff([(square @ square, now())[1] for _ in range(12)]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", action="store_true", help="end with the figures as one line of JSON")
    wants_json = parser.parse_args().json
    torch.backends.cudnn.benchmark = True
    # The baselines go first: our loop changes process-wide settings, and they should not share in that.
    results = {name: {loop: time_baseline(name, loop) for loop in LOOPS} for name in MODELS}
    device.tune()
    rate = matmul_rate()
    print(f"{device.describe()}, matrix product at {rate / 1e9:,.0f} GFLOP/s")
    print("ms a step ", *(f"{loop:>8}" for loop in (*LOOPS, "ours", "alone")), " against the best  share of that rate")
    for name, row in results.items():
        alone = time_ours(name, 1)
        row["ours"] = time_ours(name, train.loop.STREAMS) if GPU else alone
        gain = min(row[loop] for loop in LOOPS) / row["ours"]
        share = executed_flops(name) / (row["ours"] / 1000) / rate
        print(
            f"{name:10}{''.join(f'{ms:9.2f}' for ms in (*row.values(), alone))}{gain:17.1f}×  {share:.0%}", flush=True
        )
    if wants_json:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
