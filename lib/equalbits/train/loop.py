"""The one training loop. Precision, CUDA graphs and concurrency live here and nowhere else."""

import contextlib
import copy
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn

from equalbits import progress
from equalbits.files import Refusal, digest
from equalbits.train.device import autocast, can_compile, describe, device, own_random_state, resident

STREAMS = 4  # loaders in use on one GPU
DIVERGED = 10  # times the loss of the first step
EAGER_STEPS = 3  # cuDNN, the compiler and the optimiser's state must settle before a graph is captured


@dataclass(frozen=True)
class Recipe:
    optimiser: Literal["sgd", "adam", "adamw"]
    epochs: int
    rate: float
    decay: float = 0.0
    warm_up: int = 0  # epochs
    cosine: bool = True
    batch: int = 128
    drop_last: bool = True
    select_every: int = 1  # epochs between looks at the dev loss; the last epoch is always looked at

    def schedule(self, steps: int) -> Tensor:
        """The share of the full rate at every step, given the steps in an epoch."""
        total, rising = self.epochs * steps, min(self.warm_up, self.epochs // 2) * steps
        falling = (1 + torch.cos(math.pi * torch.arange(total - rising) / (total - rising))) / 2
        return torch.cat([torch.arange(1, rising + 1) / max(rising, 1), falling]) if self.cosine else torch.ones(total)


@dataclass(eq=False)
class Loader:
    """`batch` turns row numbers, and a random integer for each, into a batch. The name seeds their order."""

    name: str
    size: int
    batch: Callable[[Tensor, Tensor], tuple[Tensor, ...]]


@dataclass(eq=False)
class Job:
    """One model to train. With a `dev_loss` it ends at its best epoch, and otherwise at its last."""

    name: str
    model: nn.Module
    recipe: Recipe
    loader: Loader
    loss: Callable[..., Tensor]
    dev_loss: Callable[[], float] | None = None
    rates: dict[nn.Parameter, float] = field(default_factory=dict)  # where they differ from the recipe's
    capturable: bool = True  # no branch on a tensor's value, so a CUDA graph may replay the step
    compiled: bool = False  # long enough to repay compiling the loss, on a GPU
    stock: bool = False  # our CPU kernels have no part in it, as in a pretrained model
    context: Callable[[], Any] = contextlib.nullcontext  # entered around each of its losses
    history: dict[str, Any] = field(default_factory=lambda: {"loss": [], "dev_loss": [], "seconds": 0.0})


def seed_of(*names: object) -> int:
    return int(digest(*names)[:15], 16)


@contextlib.contextmanager
def seeded(*names: object) -> Iterator[None]:
    """A random state that depends on these names alone, and so not on what else has run."""
    with own_random_state():
        torch.default_generator.manual_seed(seed_of(*names))
        if device().type != "cpu":
            torch.get_device_module(device()).manual_seed(seed_of(*names))
        yield


class _Trainer:
    """A job's optimiser, schedule and best weights."""

    def __init__(self, job: Job, steps: int, seed: int) -> None:
        recipe, cuda = job.recipe, device().type == "cuda"
        groups: dict[float, list[nn.Parameter]] = {}
        for weight in job.model.parameters():
            if weight.requires_grad:
                groups.setdefault(job.rates.get(weight, recipe.rate), []).append(weight)
        settings = [{"params": weights, "lr": resident(torch.tensor(rate))} for rate, weights in groups.items()]
        self.optimiser: torch.optim.Optimizer
        if recipe.optimiser == "sgd":
            self.optimiser = torch.optim.SGD(
                settings, momentum=0.9, nesterov=True, weight_decay=recipe.decay, fused=True
            )
        else:
            adam = torch.optim.AdamW if recipe.optimiser == "adamw" else torch.optim.Adam
            self.optimiser = adam(settings, weight_decay=recipe.decay, fused=True, capturable=cuda)
        self.schedules = [resident(rate * recipe.schedule(steps)) for rate in groups]
        self.loss = torch.compile(job.loss, dynamic=False) if cuda and job.compiled and can_compile() else job.loss
        self.job, self.steps, self.total = job, steps, torch.zeros((), device=device())
        self.first: Tensor | None = None
        self.noise = itertools.count(seed_of(seed, job.name))
        self.lowest, self.best = math.inf, dict[str, Tensor]()
        job.model.train()

    def step(self, batch: tuple[Tensor, ...], clock: Tensor) -> None:
        torch.default_generator.manual_seed(next(self.noise))  # so that one job's dropout cannot shift another's
        for group, schedule in zip(self.optimiser.param_groups, self.schedules, strict=True):
            group["lr"].copy_(schedule.index_select(0, clock)[0])
        with self.job.context():
            with autocast(self.job.stock):
                loss = self.loss(*batch)
            loss.backward()
            self.optimiser.step()
        self.first = loss.detach().clone() if self.first is None else self.first
        self.optimiser.zero_grad()
        self.total += loss.detach()

    def end_epoch(self, epoch: int) -> bool:
        """Log the epoch, and say whether it was the job's last."""
        job, last = self.job, epoch == self.job.recipe.epochs
        job.history["loss"].append(self._finite(self.total.item() / self.steps, epoch))
        self.total.zero_()
        if job.dev_loss and (last or epoch % job.recipe.select_every == 0):
            job.model.eval()
            with job.context():
                loss = self._finite(job.dev_loss(), epoch)
            job.history["dev_loss"].append([epoch, loss])
            if loss < self.lowest:
                self.lowest, self.best = loss, copy.deepcopy(job.model.state_dict())
        start, end = float(self.first or 0), job.history["loss"][-1] if last else 0
        if end > DIVERGED * max(1, abs(start)):
            raise Refusal(f"{job.name} diverged: its loss rose from {start:.3g} to {end:.3g}. Lower its rate.")
        if last and self.best:
            job.model.load_state_dict(self.best)
        job.model.train(not last)
        return last

    def _finite(self, loss: float, epoch: int) -> float:
        if not math.isfinite(loss):
            raise Refusal(f"The loss of {self.job.name} was NaN or infinite in epoch {epoch}, so it was not saved.")
        return loss


def _steps(loader: Loader, jobs: list[Job], seed: int) -> Iterator[Job | None]:
    """Train jobs on shared batches. Yields None after each step, to let others take turns, and each job as it ends."""
    recipe = jobs[0].recipe
    width = min(recipe.batch, loader.size)
    full, short = divmod(loader.size, width)
    widths = [width] * full + ([] if recipe.drop_last or not short else [short])
    trainers = [_Trainer(job, len(widths), seed) for job in jobs]
    generator = torch.Generator().manual_seed(seed_of(seed, loader.name, "batches"))
    # The step reads its place from these tensors, so replaying it moves on to the next batch and rate.
    order, noise = torch.zeros((2, loader.size), dtype=torch.long, device=device())
    clock, offsets = torch.zeros(1, dtype=torch.long, device=device()), torch.arange(width, device=device())

    def step(rows: int) -> None:
        places = clock % len(widths) * width + offsets[:rows]
        with torch.no_grad(), autocast(jobs[0].stock):
            batch = loader.batch(order[places], noise[places])
        for trainer in trainers:
            trainer.step(batch, clock)
        clock.add_(1)

    capturable = device().type == "cuda" and all(job.capturable for job in jobs)
    graph, taken, start = None, 0, time.perf_counter()
    while trainers:
        order.copy_(torch.randperm(loader.size, generator=generator))
        noise.copy_(torch.randint(2**31, (loader.size,), generator=generator))
        for rows in widths:
            if capturable and rows == width and taken >= EAGER_STEPS:
                if graph is None:
                    graph = torch.cuda.CUDAGraph()
                    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                        step(rows)
                graph.replay()
            else:
                step(rows)
            taken += 1
            progress.note(seed, ((t.job.name, taken / len(widths) / t.job.recipe.epochs) for t in trainers))
            yield None
        for trainer in [trainer for trainer in trainers if trainer.end_epoch(taken // len(widths))]:
            trainers.remove(trainer)
            graph = None
            trainer.job.history |= {"seconds": time.perf_counter() - start, "device": describe(trainer.job.stock)}
            yield trainer.job


@functools.cache
def _streams(card: int) -> list[torch.cuda.Stream]:
    """Made once. PyTorch deals streams from a pool of 32, and two graphs on one would share a cuBLAS workspace."""
    return [torch.cuda.Stream(card) for _ in range(STREAMS)]


def train(jobs: Iterable[Job], seed: int) -> Iterator[Job]:
    """Yield each job as it ends, in eval mode. Neighbours with one loader share its batches. Jobs are drawn lazily."""
    waiting = (_steps(loader, list(group), seed) for loader, group in itertools.groupby(jobs, lambda job: job.loader))
    if device().type != "cuda":
        yield from filter(None, itertools.chain.from_iterable(waiting))
        return
    flying: dict[Iterator[Job | None], torch.cuda.Stream] = {}
    while True:
        for steps in itertools.islice(waiting, STREAMS - len(flying)):
            flying[steps] = next(each for each in _streams(torch.cuda.current_device()) if each not in flying.values())
            torch.cuda.synchronize()  # the loader's data was made on another stream
        if not flying:
            return
        for steps, stream in list(flying.items()):
            with torch.cuda.stream(stream):
                ended = next(steps, False)
            if isinstance(ended, Job):
                stream.synchronize()
                yield ended
            elif ended is False:
                del flying[steps]
