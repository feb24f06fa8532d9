"""Each exact rewrite against the plain form, in outputs and gradients."""

import copy
import os
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional

from equalbits.attackers import MLP, DecoderL, DecoderS, pixels
from equalbits.attackers.decoders import Entry
from equalbits.models import accelerate, layers, published
from equalbits.models.acceleration import Fused


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same(ours, our_inputs, plain, plain_inputs, **tolerance):
    torch.testing.assert_close(ours, plain, **tolerance)
    pull = torch.randn_like(plain)
    gradients = [torch.autograd.grad(y, list(x), pull) for y, x in ((ours, our_inputs), (plain, plain_inputs))]
    torch.testing.assert_close(*gradients, **tolerance)


def plain_convolution(x, weight, scale):
    return functional.conv2d(functional.interpolate(x, scale_factor=scale), weight, padding=1)


def assert_near(ours, exact, share):
    for mine, theirs in zip(ours, exact, strict=True):
        assert (mine - theirs).norm() <= share * theirs.norm()


def assert_chain_is_its_layers(chain, shape):
    """In float64 a chain runs its layers one by one. Few values, so that rounding flips no ReLU."""
    for norm in (layer for layer in chain.modules() if isinstance(layer, nn.BatchNorm2d)):
        nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    plain, x = copy.deepcopy(chain).double(), torch.randn(shape)
    assert isinstance(accelerate(chain), Fused)
    for training in (True, False):
        found = []
        for model, inputs in ((chain, x.clone().requires_grad_()), (plain, x.double().requires_grad_())):
            y = model.train(training)(inputs)
            pull = torch.arange(y.numel()).sin().view(y.shape).to(y.dtype)
            statistics = [buffer.clone() for buffer in model.buffers() if buffer.is_floating_point()]
            found.append([y, *torch.autograd.grad(y, [inputs, *model.parameters()], pull), *statistics])
        assert_near(*found, 1e-4)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("count", "inputs", "outputs", "side", "upsample"),
    [
        (9, 3, 32, 32, False),
        (8, 32, 3, 8, False),
        (135, 20, 17, 4, False),
        (8, 16, 16, 12, False),
        (8, 5, 7, 24, False),
        (10, 64, 48, 4, True),
        (8, 5, 7, 2, True),
        (8, 16, 16, 16, True),
    ],
)
def test_the_kernel_is_upsampling_and_convolution(count, inputs, outputs, side, upsample, threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    conv, x = (
        (layers.UpConv if upsample else layers.conv)(inputs, outputs),
        torch.randn(count, inputs, side, side, requires_grad=True),
    )
    conv.forward = None
    ours, plain = Fused(conv)(x), plain_convolution(x, conv.weight, 1 + upsample)
    pull = torch.randn_like(plain)
    assert_near(*([y, *torch.autograd.grad(y, [x, conv.weight], pull)] for y in (ours, plain)), 2e-5)


def test_the_folded_upsampling_is_upsampling_and_convolution():
    conv, x = layers.UpConv(5, 7).double(), torch.randn(2, 5, 4, 4).double().requires_grad_()
    inputs = [x, conv.weight]
    assert_same(conv(x), inputs, plain_convolution(*inputs, 2), inputs)


@pytest.mark.parametrize("side", [4, 6, 8])
@pytest.mark.parametrize("residual", [False, True])
def test_a_fused_stage_is_its_layers(residual, side):
    assert_chain_is_its_layers(published.stage(3, 20, residual), (9, 3, side, side))


def test_a_fused_decoder_stage_is_its_layers():
    chain = Fused(layers.block(layers.UpConv(6, 16)), layers.conv(16, 3, bias=True))
    assert_chain_is_its_layers(chain, (9, 6, 4, 4))


@pytest.mark.parametrize("name", ["0", "0.0", "0.1", "0.2", "1.0", "2", "3"])
def test_a_hook_inside_a_stage_is_obeyed(name):
    stage = published.stage(3, 16, residual=False)
    stage.get_submodule(name).register_forward_hook(lambda layer, inputs, output: output.flip(1))
    assert_chain_is_its_layers(stage, (8, 3, 4, 4))


def test_of_equal_values_in_a_pool_the_first_takes_the_gradient():
    x = torch.randint(3, (8, 16, 4, 4)).float().requires_grad_()
    assert_same(Fused(nn.MaxPool2d(2))(x), [x], functional.max_pool2d(x, 2), [x])


@pytest.mark.parametrize("place", [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize("last", [lambda: nn.MaxPool2d(2), lambda: layers.conv(16, 16)])
def test_the_kernels_do_not_hide_a_nan(last, place):
    x = torch.randn(8, 16, 4, 4)
    x[0, 0, *place] = torch.nan
    y = Fused(nn.ReLU(), last())(x)
    assert y[0].isnan().any() and y[1:].isfinite().all()


def test_maps_with_the_wrong_channels_never_reach_the_kernel():
    with pytest.raises(ValueError, match="for 32 channels was given 16"):
        Fused(layers.conv(32, 32))(torch.randn(8, 16, 4, 4))


@pytest.mark.parametrize(("shape", "side"), [((3,), None), ((20,), None), ((5, 2, 2), 4), ((5, 8, 8), 8)])
def test_the_entry_is_a_layer_and_then_a_convolution(shape, side):
    entry, x = Entry(shape, bool(side), [side or 4] * 2, 6, 7).double(), torch.randn(9, *shape).double()
    lifted = entry.lift(functional.interpolate(x, side)) if side else entry.lift(x).view(9, 6, 4, 4)
    plain = functional.conv2d(lifted, entry.conv[0].weight, padding=1)
    assert_same(entry(x), entry.parameters(), plain, entry.parameters())


def test_pooling_before_relu_is_the_published_stage():
    ours, x = published.stage(3, 8, residual=False).double(), torch.randn(4, 3, 8, 8, dtype=torch.float64)
    plain = nn.Sequential(ours[0], ours[1], nn.ReLU(), nn.MaxPool2d(2))
    assert_same(ours(x), ours.parameters(), plain(x), ours.parameters())


@pytest.mark.parametrize("known", [5, 10])  # on either side of the fewest that the kernels take
def test_decoding_distinct_messages_once_is_decoding_the_batch(known):
    class Narrow(DecoderS):
        widths = (8, 8, 4, 4)

    ours, messages = accelerate(Narrow((known,))), torch.eye(known)[[0, 0, 0, 1, 3, 3, 0, 4]]
    plain = copy.deepcopy(ours)
    ours.prepare(torch.eye(known), None)  # message 2 is known but absent from the batch
    assert len(ours.distinct) == known
    assert_same(ours(messages), ours.parameters(), plain(messages), plain.parameters(), atol=2e-3, rtol=1e-3)
    for (name, mine), theirs in zip(ours.named_buffers(), plain.buffers(), strict=True):
        assert "num_batches" in name or torch.allclose(mine, theirs, atol=1e-5)
    for batch in (messages, torch.randn(3, known)):
        torch.testing.assert_close(ours.eval()(batch), plain.eval()(batch))


@pytest.mark.parametrize("count", [40, 300])
def test_the_mlps_error_in_components_is_its_error_in_pixels(count):
    images, messages, model = torch.randint(256, (count, 32, 32, 3)).byte(), torch.randn(count, 6), MLP((6,))
    model.prepare(messages, images)
    plain = (model(messages) - pixels(images)).square().mean((1, 2, 3))
    ours = model.errors(messages, model.targets(images))
    assert_same(ours, model.parameters(), plain, model.parameters(), atol=1e-5, rtol=1e-3)


def conv_weights(module):
    return sum(
        layer.weight.numel()
        for layer in module.modules()
        if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3) and layer.bias is None
    )


def test_weights_and_macs_are_the_published_ones():
    model = published.network(10).eval()
    assert [conv_weights(stage) for stage in (*model.client[1:], model.tail[0])] == [10_080, 55_296, 221_184]
    assert layers.macs(model.client, torch.zeros(1, 32, 32, 3)) == 24_477_696
    small, large = conv_weights(DecoderS((64,))), conv_weights(DecoderL((64,)))
    assert (round(small / 1e6, 2), large) == (1.76, 4 * small)


@pytest.mark.parametrize("shape", [(20,), (64, 1, 1), (16, 2, 2), (4, 4, 4), (16, 8, 8), (32, 16, 16), (2, 3, 5)])
def test_the_decoder_takes_vectors_and_maps(shape):
    decoder = DecoderS(shape)
    assert decoder(torch.randn(2, *shape)).shape == (2, 3, 32, 32)
    stages = sum(isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3) for layer in decoder.modules()) // 2
    assert stages == {5: 3, 8: 3, 16: 2}.get(shape[-1], 4)


def test_the_kernels_keep_to_the_threads_that_pytorch_was_given():
    script = (
        "import torch; from equalbits.models.acceleration import *; Fused(nn.MaxPool2d(2))(torch.ones(8, 16, 4, 4))"
    )
    limits = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "2"}
    printed = subprocess.check_output(
        [sys.executable, "-c", f"{script}; print(torch.get_num_threads())"], env=os.environ | limits
    )
    assert printed.split() == [b"1"]


@pytest.mark.slow
def test_kernels_cached_by_different_processes_work_together(tmp_path):
    """A run compiles the forward pass in its rehearsal, the backward pass in a notebook, and loads both later."""
    script = """
import sys, torch
from equalbits.models.acceleration import Fused
conv, x = torch.nn.Conv2d(16, 16, 3, padding=1, bias=False), torch.randn(8, 16, 4, 4, requires_grad=True)
ours = Fused(conv)(x)
if sys.argv[1] == "backward":
    gradients = [torch.autograd.grad(y.square().sum(), [x, conv.weight]) for y in (ours, conv(x))]
    torch.testing.assert_close(*gradients, atol=1e-2, rtol=1e-3)
"""
    for step in ("forward", "backward", "backward"):
        subprocess.check_call([sys.executable, "-c", script, step], env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)})
