"""Seconds for what users wait on besides training, at the usual size and at ten times that.

Words on the command line pick the rows whose names start with them.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import equalbits
from equalbits import datasets, intervals, paths, wire
from equalbits.attackers import probes, scores
from equalbits.codecs import BUILT_IN, Setup, arms
from equalbits.datasets.splits import Data, Split
from equalbits.models import accelerate, published
from equalbits.runs import record
from equalbits.study.settings import PUBLISHED_SPLIT, TrainingSettings
from equalbits.train import device, train

RNG = np.random.default_rng(0)
CIFAR = datasets.load("cifar10")
NETWORK = device.place(accelerate(published.network(10))).eval().requires_grad_(False)


def pictures(count):
    """Distinct images, as many as are asked for."""
    rows = np.arange(count)
    return CIFAR.train_images[rows % 50_000] + (rows // 50_000).astype(np.uint8)[:, None, None, None]


def own_images(count, scratch):
    np.savez(path := scratch / f"{count}.npz", images=pictures(count), labels=np.arange(count) % 10)
    datasets.load(str(path))
    return lambda: Data(datasets.load(str(path)), PUBLISHED_SPLIT).digest


def encoding(kind, **options):
    def prepare(count, scratch):
        arm, images = (
            arms.Arm(kind, BUILT_IN[kind], options, Setup(NETWORK, None), TrainingSettings(), 0),
            pictures(count),
        )
        few = Split(images[:500], CIFAR.train_labels[:500])
        arm.fit(None, arms.Splits.of(NETWORK.client, few, few))
        return lambda: arms.send([arm], images, "test")

    return prepare


def packing(widths):
    def prepare(count, scratch):
        fields = RNG.integers(0, 2 ** np.array(widths), (1000, len(widths)))
        return lambda: [wire.Messages(wire.pack(fields, widths), widths, 1000)[:].shape for _ in range(count // 1000)]

    return prepare


def scoring(score):
    def prepare(count, scratch):
        images = pictures(count)
        return lambda: score(images[::-1].copy(), images)

    return prepare


def interval(kind):
    def prepare(count, scratch):
        differences = RNG.normal(size=(1, 6, count))
        return lambda: intervals.interval(differences, kind)

    return prepare


def probing(count, scratch):
    np.savez(path := scratch / "probe.npz", images=pictures(6 * count), labels=np.arange(6 * count) % 10)
    data = Data(datasets.load(str(path)), PUBLISHED_SPLIT)
    labels = datasets.load(str(path)).test_labels
    probe = probes.Probe(
        "flip", "flip", lambda part: device.resident(torch.randn(len(data.images(part)), 64)), data, labels, 0
    )
    return lambda: list(train([probe.job], 0))


def measuring(count, scratch):
    images = pictures(count)
    return lambda: equalbits.measure(images, images[:, ::4, ::4, 1].reshape(count, -1) > 127, attackers="MLP")


def verifying(copies, scratch):
    folder = scratch / f"record-{copies}"
    for copy in range(copies):
        shutil.copytree(paths.outputs() / "quick", folder / str(copy))
    shutil.copy(folder / "0/manifest.json", folder)
    sums = record.hashes(folder, folder.rglob("*"))
    (folder / record.SUMS).write_text("".join(f"{sha}  {name}\n" for name, sha in sums.items()))
    return lambda: subprocess.run(["equalbits", "verify", folder], check=True, capture_output=True)


WAITS = {
    "load, check and split cached images": (own_images, 60_000),
    "encode TOPK@64": (encoding("TOPK", depth=6), 10_000),
    "encode RAW-native": (encoding("RAW", channels=64, size=8, depth=8), 10_000),
    "pack and unpack 58 bits": (packing([4] + [6] * 9), 10_000),
    "pack and unpack 32,768 bits": (packing([8] * 4096), 10_000),
    "PSNR": (scoring(scores.psnr), 10_000),
    "SSIM": (scoring(scores.ssim), 10_000),
    "rank": (scoring(scores.rank), 1_000),
    "bootstrap over images": (interval("images"), 10_000),
    "two-level bootstrap": (interval("two-level"), 10_000),
    "one probe": (probing, 1_000),
    "measure, 64 bits": (measuring, 5_000),
    "verify, in copies of the quick record": (verifying, 1),
}


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


if __name__ == "__main__":
    device.tune()
    print(f"{device.describe()}\n{'':40}{'size':>8}{'seconds':>9}{'at 10×':>9}")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["EQUALBITS_DATA"] = folder
        for name, (prepare, size) in WAITS.items():
            if not name.startswith(tuple(sys.argv[1:]) or ""):
                continue
            usual, large = (seconds(prepare(count, Path(folder))) for count in (size, 10 * size))
            print(f"{name:40}{size:8,}{usual:9.2f}{large:9.2f}", flush=True)
