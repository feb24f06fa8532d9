"""Each exact rewrite against the plain form, in outputs and gradients."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from equalbits import layers, network
from equalbits.attackers import MLP, DecoderL, DecoderS, pixels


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


@pytest.mark.parametrize(("side", "scale"), [(4, 1), (8, 1), (16, 1), (2, 2), (4, 2), (8, 2)])
def test_winograd_is_upsampling_and_convolution(side, scale):
    inputs = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((3, 5, side, side), (7, 5, 3, 3))
    ]
    assert_same(layers.winograd(*inputs, scale), inputs, plain_convolution(*inputs, scale), inputs)


@pytest.mark.parametrize(("count", "upsample"), [(2, True), (32, True), (32, False)])
def test_conv_is_the_plain_layer_whichever_way_it_goes(count, upsample):
    conv, x = layers.Conv(64, 64, upsample), torch.randn(count, 64, 4, 4, requires_grad=True)
    inputs = [x, conv.weight]
    assert_same(conv(x), inputs, plain_convolution(*inputs, conv.scale), inputs, atol=2e-3, rtol=1e-4)


def test_pooling_before_relu_is_the_published_stage():
    ours, x = network.stage(3, 8, residual=False).double(), torch.randn(4, 3, 8, 8, dtype=torch.float64)
    plain = nn.Sequential(ours[0], ours[1], nn.ReLU(), nn.MaxPool2d(2))
    assert_same(ours(x), ours.parameters(), plain(x), ours.parameters())


def test_decoding_distinct_messages_once_is_decoding_the_batch():
    class Narrow(DecoderS):
        widths = (8, 8, 4, 4)

    ours, messages = Narrow((5,)), torch.eye(5)[[0, 0, 0, 1, 3, 3, 0, 4]]
    plain = copy.deepcopy(ours)
    ours.prepare(torch.eye(5), None)  # message 2 is known but absent from the batch
    assert len(ours.distinct) == 5
    assert_same(ours(messages), ours.parameters(), plain(messages), plain.parameters(), atol=2e-3, rtol=1e-3)
    for (name, mine), theirs in zip(ours.named_buffers(), plain.buffers(), strict=True):
        assert "num_batches" in name or torch.allclose(mine, theirs, atol=1e-5)
    for batch in (messages, torch.randn(3, 5)):
        torch.testing.assert_close(ours.eval()(batch), plain.eval()(batch))


@pytest.mark.parametrize("count", [40, 300])
def test_the_mlps_error_in_components_is_its_error_in_pixels(count):
    images, messages, model = torch.randint(256, (count, 32, 32, 3)).byte(), torch.randn(count, 6), MLP((6,))
    model.prepare(messages, images)
    plain = (model(messages) - pixels(images)).square().mean((1, 2, 3))
    ours = model.errors(messages, model.targets(images))
    assert_same(ours, model.parameters(), plain, model.parameters(), atol=1e-5, rtol=1e-3)


def conv_weights(module):
    return sum(layer.weight.numel() for layer in module.modules() if isinstance(layer, layers.Conv))


def test_weights_and_macs_are_the_published_ones():
    model = network.Network(10).eval()
    assert [conv_weights(stage) for stage in (*model.client[1:], model.tail[0])] == [10_080, 55_296, 221_184]
    assert layers.macs(model.client, torch.zeros(1, 32, 32, 3)) == 24_477_696
    small, large = conv_weights(DecoderS((64,))), conv_weights(DecoderL((64,)))
    assert (round(small / 1e6, 2), large) == (1.76, 4 * small)


@pytest.mark.parametrize("shape", [(20,), (64, 1, 1), (16, 2, 2), (4, 4, 4), (16, 8, 8), (32, 16, 16), (2, 3, 5)])
def test_the_decoder_takes_vectors_and_maps(shape):
    decoder = DecoderS(shape)
    assert decoder(torch.randn(2, *shape)).shape == (2, 3, 32, 32)
    stages = sum(isinstance(layer, layers.Conv) for layer in decoder.modules()) // 2
    assert stages == {8: 3, 16: 2}.get(shape[-1], 4)
