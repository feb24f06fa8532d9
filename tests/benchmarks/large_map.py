"""`measure` on an int8 map of 128×28×28 for each of 10,000 images of 224 pixels: its time and peak memory."""

import json
import sys
import tempfile

import numpy as np
from device import timed
from PIL import Image

from equalbits import datasets

COUNT, SIDE = 10_000, 224


def save(path):
    """Enlarged CIFAR-10 images, and a fixed random projection of each block of 8×8 pixels."""
    small, mixing = datasets.load("cifar10").train_images[:COUNT], np.random.default_rng(0).normal(size=(192, 128))
    images, maps = np.empty((COUNT, SIDE, SIDE, 3), np.uint8), np.empty((COUNT, 128, 28, 28), np.int8)
    for row, image in enumerate(small):
        images[row] = Image.fromarray(image).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
        blocks = images[row].reshape(28, 8, 28, 8, 3).swapaxes(1, 2).reshape(28, 28, 192) - 128.0
        maps[row] = (blocks @ mixing / 20).clip(0, 127).transpose(2, 0, 1)
    np.savez(path, images=images, messages=maps)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        save(path := f"{scratch}/maps.npz")
        command = [sys.executable, "-c", "from equalbits.cli import main; exit(main())", "measure", path, *sys.argv[1:]]
        print(json.dumps(dict(zip(("seconds", "cpu_seconds", "peak_gb"), timed(command), strict=True))))
