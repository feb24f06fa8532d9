"""Milliseconds for the client and each head to answer one image, on one thread."""

import statistics
import timeit

import torch

from equalbits.codecs import Setup
from equalbits.codecs.heads import make_head
from equalbits.models import published

torch.set_num_threads(1)
network, image = published.network(10).eval(), torch.zeros(1, 32, 32, 3, dtype=torch.uint8)
heads = {kind: make_head(kind, Setup(network, None), 10) for kind in ("dense", "separable")}
clients = {kind: torch.nn.Sequential(network.client, head).eval() for kind, head in heads.items()}
times = {kind: [] for kind in clients}
with torch.no_grad():
    for _ in range(15):  # by turns, so that a drift in the machine's pace falls on both
        for kind, client in clients.items():
            client.to(memory_format=torch.channels_last)
            times[kind].append(10 * timeit.timeit(lambda client=client: client(image), number=100))
for kind, each in times.items():
    print(f"{kind:10}{statistics.median(each):.3f} ms")
