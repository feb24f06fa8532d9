"""A split model: a client, a tail, and the map between them."""

import hashlib
import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from equalbits.datasets.images import Size


class Standardise(nn.Module):
    """uint8 images (n, height, width, 3) to standardised maps (n, 3, height, width)."""

    def __init__(self) -> None:
        super().__init__()
        self.mean, self.sd = nn.Buffer(torch.zeros(3)), nn.Buffer(torch.ones(3))

    def fit(self, images: np.ndarray) -> None:
        """Take each channel's mean and population SD."""
        counts = np.stack([np.bincount(images[..., channel].ravel(), minlength=256) for channel in range(3)])
        shares, levels = counts / counts[0].sum(), np.arange(256) / 255
        mean = shares @ levels
        sd = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(1))
        self.mean.copy_(torch.from_numpy(mean))
        self.sd.copy_(torch.from_numpy(np.where(sd > 0, sd, 1)))

    def forward(self, images: Tensor) -> Tensor:
        return ((images / 255 - self.mean) / self.sd).permute(0, 3, 1, 2)


class TokensAsMap(nn.Module):
    """Tokens (n, count, width) as a map in the image's proportions. Any leading tokens that are over get a last row."""

    def __init__(self, count: int, size: Size) -> None:
        super().__init__()
        self.rows = max(1, math.isqrt(count * size[0] // size[1]))
        self.columns, self.leading = divmod(count, self.rows)
        self.extra = -(-self.leading // self.columns) * self.columns

    def forward(self, tokens: Tensor) -> Tensor:
        leading = functional.pad(tokens[:, : self.leading], (0, 0, 0, self.extra - self.leading))
        return torch.cat([tokens[:, self.leading :], leading], 1).mT.unflatten(2, (-1, self.columns))


class MapAsTokens(nn.Module):
    def __init__(self, layout: TokensAsMap) -> None:
        super().__init__()
        self.patches, self.leading = layout.rows * layout.columns, layout.leading

    def forward(self, maps: Tensor) -> Tensor:
        tokens = maps.flatten(2).mT
        return torch.cat([tokens[:, self.patches : self.patches + self.leading], tokens[:, : self.patches]], 1)


class SplitModel(nn.Module):
    """`front` are the client's layers, on standardised images. `back` are the tail's, of which the last classifies.

    `client` takes uint8 images of `size`, and gives maps of `shape`: channels, rows and columns. Tokens are laid out
    as a map too, so that every codec reads one form. `tail` takes such maps to a logit for each of the `classes`.
    """

    pretrained = False

    def __init__(self, front: list[nn.Module], back: list[nn.Module], size: Size) -> None:
        super().__init__()
        self.client, self.tail, self.size = nn.Sequential(Standardise(), *front), nn.Sequential(*back), size
        with torch.no_grad():
            features = self.eval().client(torch.zeros(1, *size, 3))
            self.classes = self.tail(features).shape[1]
        if features.ndim == 3:
            self.client.append(layout := TokensAsMap(features.shape[1], size))
            self.tail.insert(0, MapAsTokens(layout))
            features = layout(features)
        self.shape: tuple[int, ...] = tuple(features.shape[1:])

    @property
    def standardise(self) -> Standardise:
        return self.client[0]  # type: ignore[return-value]

    def forward(self, images: Tensor) -> Tensor:
        return self.tail(self.client(images))

    def embed(self, images: Tensor) -> Tensor:
        """The pooled features that the classifier reads. Images of another size are resized."""
        if images.shape[1:3] != self.size:
            maps = functional.interpolate(images.permute(0, 3, 1, 2).float(), self.size, mode="bicubic")
            images = maps.clamp(0, 255).permute(0, 2, 3, 1)
        return self.tail[:-1](self.client(images))


def fingerprint(module: nn.Module) -> str:
    """SHA-256 of a module's weights and buffers."""
    return hashlib.sha256(b"".join(value.cpu().numpy().tobytes() for value in module.state_dict().values())).hexdigest()


def state(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: value.cpu().numpy().copy() for name, value in module.state_dict().items()}
