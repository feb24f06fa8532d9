"""Where the work runs, and in which precision."""

import ctypes
import functools
import platform
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

Module = TypeVar("Module", bound=torch.nn.Module)


@functools.cache
def device() -> torch.device:
    """CUDA, MPS or the CPU: the first that is there."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def take_gpu(slot: int) -> None:
    """Deal the host's GPUs out by slot. Snakemake counts them but assigns none."""
    if device().type == "cuda":
        torch.cuda.set_device(slot % torch.cuda.device_count())


@functools.cache
def has_bf16() -> bool:
    """Whether bf16 has instructions of its own here. Emulated, it is slower than float32."""
    if device().type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device().type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def trains_in_bf16() -> bool:
    """On a CPU, only matrix units (AMX) take bf16 past our float32 kernels. Vector instructions do not."""
    return has_bf16() and (device().type != "cpu" or torch.cpu._is_amx_tile_supported())


def autocast() -> torch.autocast:
    # A CUDA graph would keep replaying cached casts of the old weights.
    return torch.autocast(device().type, torch.bfloat16, enabled=trains_in_bf16(), cache_enabled=False)


@functools.cache
def tune() -> None:
    """Process-wide settings, made once before the first heavy step."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # messages and logits are true float32
    if platform.libc_ver()[0] == "glibc":
        # Keep freed activations in the heap: handing them back costs a page fault per 4 kB at every step.
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(mmap_max, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 29)


def describe() -> str:
    """The hardware and the precision. A CPU's threads are named too, since they set the order of its sums."""
    precision, threads = "bf16" if trains_in_bf16() else "float32", torch.get_num_threads()
    if device().type == "cuda":
        return f"{torch.cuda.get_device_name()}, {precision}"
    name = f"{torch.cpu.get_capabilities().get('cpu_name') or platform.machine()} {device().type.upper()}"
    details = f" ({torch.backends.cpu.get_cpu_capability()}, {threads} thread{'s' * (threads > 1)})"
    return f"{name}{details if device().type == 'cpu' else ''}, {precision}"


def place(module: Module) -> Module:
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
    tune()
    chunk *= 1 if device().type == "cpu" else 8
    result = torch.empty(0)
    for start in range(0, len(inputs[0]), chunk):
        part = function(*(resident(rows[start : start + chunk]) for rows in inputs))
        if start == 0:
            result = part.new_empty((len(inputs[0]), *part.shape[1:]))
        result[start : start + chunk] = part
    return result
