"""Where the work runs, and in which precision."""

import contextlib
import ctypes
import functools
import math
import os
import platform
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from equalbits.files import Refusal

VARIABLE = "EQUALBITS_DEVICE"
LARGE = 2**14  # values in a row; the maps that larger images give would fill the memory
_only_cpu = False


@functools.cache
def chosen() -> torch.device:
    """What EQUALBITS_DEVICE names. Otherwise CUDA, MPS or the CPU: the first that is there and can be trusted."""
    wanted = os.environ.get(VARIABLE, "").lower()
    if wanted not in ("", "cpu", "cuda", "mps"):
        raise Refusal(f"{VARIABLE} is {wanted!r}. Set it to cpu, cuda or mps.")
    if wanted == "cpu":
        return torch.device("cpu")
    if not wanted and torch.cuda.is_available():
        return torch.device("cuda")
    if not wanted and any(os.environ.get(name) for name in ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")):
        cure = f"Install a CUDA build of PyTorch that suits its driver, or set {VARIABLE}=cpu"
        raise Refusal(f"This job holds a GPU that its PyTorch cannot use. {cure}.")
    # Before 2.14, MPS gets the backward pass of BatchNorm wrong on channels-last tensors.
    mps = torch.backends.mps.is_available() and torch.__version__ >= (2, 14)  # type: ignore[operator]
    if wanted and not {"cuda": torch.cuda.is_available(), "mps": mps}[wanted]:
        needs = "a Mac and PyTorch 2.14" if wanted == "mps" else "an NVIDIA GPU and a CUDA build of PyTorch"
        raise Refusal(f"{VARIABLE} is {wanted}, which needs {needs}. Unset it to use what is here.")
    return torch.device(wanted or ("mps" if mps else "cpu"))


def device() -> torch.device:
    return torch.device("cpu") if _only_cpu else chosen()


@contextlib.contextmanager
def on_cpu() -> Iterator[None]:
    """For the process that only plans a run: a CUDA context would hold memory there until the run ends."""
    global _only_cpu
    before, _only_cpu = _only_cpu, True
    try:
        yield
    finally:
        _only_cpu = before


def cards() -> int:
    """The CUDA devices that a run will use. Counting them starts no CUDA context."""
    return torch.cuda.device_count() if os.environ.get(VARIABLE, "").lower() in ("", "cuda") else 0


@functools.cache
def can_compile() -> bool:
    """`torch.compile` needs a C compiler, CUDA's headers and a card since Volta. Only trying tells."""
    try:
        torch.compile(lambda x: (2 * x).relu().sum())(torch.ones(8, device=device(), requires_grad=True)).backward()
    except Exception:  # each missing piece has an error of its own
        return False
    return True


def take_gpu(slot: int) -> None:
    """Deal the host's GPUs out by slot. Snakemake counts them but assigns none."""
    if device().type == "cuda":
        torch.cuda.set_device(slot % torch.cuda.device_count())


def has_bf16() -> bool:
    """Whether bf16 has instructions of its own here. Emulated, it is slower than float32."""
    if device().type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device().type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def trains_in_bf16(stock: bool = False) -> bool:
    """On a CPU, only matrix units (AMX) take bf16 past our float32 kernels. Layers that stay `stock` gain from any."""
    return has_bf16() and (stock or device().type != "cpu" or torch.cpu._is_amx_tile_supported())


def autocast(stock: bool = False) -> torch.autocast:
    # A CUDA graph would keep replaying cached casts of the old weights.
    return torch.autocast(device().type, torch.bfloat16, enabled=trains_in_bf16(stock), cache_enabled=False)


def own_random_state() -> Any:
    """On leaving, the generators of the CPU and of the device in use are as they were."""
    if device().type == "cpu":
        return torch.random.fork_rng(devices=[])
    return torch.random.fork_rng([torch.accelerator.current_device_index()], device_type=device().type)


@contextlib.contextmanager
def as_guest() -> Iterator[None]:
    """Work in someone else's process, whatever its modes are, and leave its settings and random state alone."""
    cudnn = torch.backends.cudnn
    before, cudnn.benchmark, cudnn.allow_tf32 = (
        (cudnn.benchmark, cudnn.allow_tf32, torch.get_default_dtype()),
        True,
        False,
    )
    torch.set_default_dtype(torch.float32)
    try:
        with (
            own_random_state(),
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast(device().type, enabled=False),
        ):
            yield
    finally:
        cudnn.benchmark, cudnn.allow_tf32 = before[:2]
        torch.set_default_dtype(before[2])


def tune() -> None:
    """Settings for a process that is ours alone. The allocator's cannot be undone."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # messages and logits are true float32
    if platform.libc_ver()[0] == "glibc":
        # Keep freed activations in the heap: handing them back costs a page fault per 4 kB at every step.
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(mmap_max, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 29)


def describe(stock: bool = False) -> str:
    """The hardware and the precision. A CPU's threads are named too, since they set the order of its sums."""
    precision, threads = "bf16" if trains_in_bf16(stock) else "float32", torch.get_num_threads()
    if device().type == "cuda":
        return f"{torch.cuda.get_device_name()}, {precision}"
    name = f"{torch.cpu.get_capabilities().get('cpu_name') or platform.machine()} {device().type.upper()}"
    details = f" ({torch.backends.cpu.get_cpu_capability()}, {threads} thread{'s' * (threads > 1)})"
    return f"{name}{details if device().type == 'cpu' else ''}, {precision}"


def place[Module: torch.nn.Module](module: Module) -> Module:
    """Move a module to the device, with its convolutions channels-last."""
    for layer in module.to(device()).modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    return module


def resident(array: np.ndarray | Tensor) -> Tensor:
    return torch.as_tensor(array, device=device())


@torch.no_grad()
def infer(function: Callable[..., Tensor], *inputs: Any, chunk: int = 128) -> Tensor:
    """Apply a function to rows, a chunk at a time and in float32. The result stays on the device."""
    chunk *= 1 if device().type == "cpu" else 8
    if math.prod(getattr(inputs[0], "shape", ())[1:]) > LARGE:
        chunk = max(1, chunk // 4)
    result = torch.empty(0)
    for start in range(0, len(inputs[0]), chunk):
        part = function(*(resident(rows[start : start + chunk]) for rows in inputs))
        if start == 0:
            result = part.new_empty((len(inputs[0]), *part.shape[1:]))
        result[start : start + chunk] = part
    return result
