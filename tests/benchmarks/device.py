"""A study of a pretrained model on the flower photos: its time and peak memory, and a stock loop beside it.

It needs `equalbits data flowers`. With --times, the set grows by shifted and recoloured copies of each photo.
"""

import argparse
import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from equalbits import datasets

ARMS = "TOPK@64 MATCH@64 BOT@1024 WEBP@4096"


def grown(folder, times, share, size):
    data = datasets.load("flowers", size=(size, size))
    images = np.concatenate([data.train_images, data.test_images])[:: round(1 / share)]
    labels = np.concatenate([data.train_labels, data.test_labels])[:: round(1 / share)]
    for copy in range(times):
        for row, (image, label) in enumerate(zip(images, labels, strict=True)):
            changed = np.roll(image, (13 * copy, 29 * copy), (0, 1))[..., np.roll(range(3), copy)]
            (folder / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(changed).save(folder / str(label) / f"{row}-{copy}.jpg", quality=92)
    return str(folder)


def timed(command):
    """Seconds, those of the processor, and the peak GB of all processes together, with shared pages counted once."""
    start, peak, used, process = time.perf_counter(), 0, {}, psutil.Popen(command, stdout=sys.stderr)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_full_info().pss for each in family))
            used |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
        time.sleep(0.5)
    assert process.returncode == 0
    return round(time.perf_counter() - start), round(sum(used.values())), round(peak / 1e9, 2)


def stock(study, out):
    """Seconds to train each arm by itself: bf16, channels-last, a fused AdamW, and images held as tensors."""
    import torch
    from torch.nn import functional

    from equalbits.models import acceleration, published
    from equalbits.runs.cache import Cache
    from equalbits.runs.run import Run
    from equalbits.train import device

    plan, seconds = Cache(Run.of_file(study, out), guess=True).plan, 0
    loader = published.augmented("stock", plan.data.task, True)
    for arm in (arm for name in plan.arms if (arm := plan.outline(name, {})).trains):
        codec = acceleration.stock(arm.codec).train()
        optimiser, steps, times = torch.optim.AdamW(codec.parameters(), fused=True), loader.size // 32, []
        for _ in range(steps):  # one epoch, of which the median step stands for all
            start = time.perf_counter()
            with torch.autocast(device.device().type, torch.bfloat16, enabled=device.has_bf16()):
                with torch.no_grad():
                    images, labels = loader.batch(*device.resident(torch.randint(loader.size, (2, 32))))
                    features = arm.client(images)
                loss = functional.cross_entropy(codec(features)[1], labels)
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            loss.item()
            times.append(time.perf_counter() - start)
        seconds += np.median(times) * steps * arm.training.epochs
    return round(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=0, help="copies of each photo; by default, the set as it is")
    parser.add_argument("--share", type=float, default=1, help="with --times: the share of the photos to use")
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--arms", default=ARMS)
    parser.add_argument("--server", default="timm/vit_small_patch14_dinov2.lvd142m", help='or "" for the same model')
    parser.add_argument("--stock", action="store_true", help="also time the arms' training in a stock loop")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        study, out = Path(scratch, "study.yml"), f"{scratch}/run"
        data = grown(Path(scratch, "photos"), args.times, args.share, args.size) if args.times else "flowers"
        settings = {"seeds": [1], "data": data, "size": args.size, "mirror": True, "arms": args.arms.split()}
        settings |= {"network": {"model": f"timm/{args.model}", "cut": "layer1"}, "training": {"epochs": args.epochs}}
        study.write_text(json.dumps(settings | ({"server": args.server} if args.server else {})))
        command = [sys.executable, "-c", "from equalbits.cli import main; exit(main())", "run", study, "--out", out]
        found = dict(zip(("seconds", "cpu_seconds", "peak_gb"), timed(command), strict=True))
        units = json.loads(Path(out, "scores/seed-1.json").read_text())["units"]
        found["arms_seconds"] = round(max(unit["seconds"] for name, unit in units.items() if "epochs=" in name))
        print(json.dumps(found | ({"stock_arms_seconds": stock(str(study), out)} if args.stock else {})))


if __name__ == "__main__":
    main()
