"""ResNet in linen, with the weights of timm's plain ResNets."""

import functools
import re
from collections.abc import Iterator, Mapping

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from msda_jax.nn.backbones.convolution import convolve
from msda_jax.nn.backbones.winograd import convolve_tiles, tile_kernel


class ConvNorm(nn.Module):
    """A convolution and its batch norm, whose fixed statistics are folded into scale and bias."""

    stride: int = 1

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel, scale, bias = (self.variables["params"][n] for n in ("kernel", "scale", "bias"))
        if kernel.ndim == 3:
            return convolve_tiles(x, kernel) * scale + bias
        if len(kernel) == 1:
            return x[:, :: self.stride, :: self.stride] @ kernel[0, 0] * scale + bias
        return convolve(x, kernel, self.stride) * scale + bias


def _max_pool(x: Array) -> Array:
    """Pools 3 x 3 at stride 2, for x >= 0. XLA vectorises slices, but not `nn.max_pool`."""
    _, height, width, _ = x.shape
    x = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = (x[:, i : i + height : 2, j : j + width : 2] for i in range(3) for j in range(3))
    return functools.reduce(jnp.maximum, windows)


class ResNet(nn.Module):
    depths: tuple[int, ...]
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Array, start: int = 0, stop: int | None = None) -> Array:
        """Runs the stages from `start` up to `stop`, or to the features. The stem is stage 0."""
        if start == 0:
            x = _max_pool(nn.relu(ConvNorm(2, name="conv1")(x)))
        for stage in range(len(self.depths) + 1)[start:stop]:
            for name, strides in self._blocks(stage):
                y = x
                for i, step in enumerate(strides, start=1):
                    y = ConvNorm(step, name=f"{name}.conv{i}")(nn.relu(y) if i > 1 else y)
                if x.shape != y.shape:
                    x = ConvNorm(max(strides), name=f"{name}.downsample.0")(x)
                x = nn.relu(x + y)
        return x if stop else x.mean(axis=(1, 2))

    def tiled(self, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Returns weights with which a CPU finds the same features sooner. They do not train."""
        converted = dict(weights)
        for stage in range(len(self.depths) + 1):
            # The last stage's images are too small to repay reading a larger kernel.
            tile = 4 if stage < 4 else 2
            for name, strides in self._blocks(stage):
                for i, stride in enumerate(strides, start=1):
                    key = f"{name}.conv{i}/kernel"
                    if stride == 1 and len(weights[key]) == 3:
                        converted[key] = tile_kernel(weights[key], tile)
        return converted

    def _blocks(self, stage: int) -> Iterator[tuple[str, tuple[int, ...]]]:
        """Yields each block's name, and its convolutions' strides. The stem has no blocks."""
        for block in range(self.depths[stage - 1] if stage else 0):
            stride = 2 if stage > 1 and block == 0 else 1
            yield f"layer{stage}.{block}", (1, stride, 1) if self.bottleneck else (stride, 1)


def norm_name(convolution: str) -> str:
    return convolution.replace("conv", "bn").replace("downsample.0", "downsample.1")


def convert(tensors: Mapping[str, np.ndarray]) -> tuple[nn.Module, dict[str, np.ndarray]]:
    weights = {}
    for key, kernel in tensors.items():
        if kernel.ndim == 4:
            name = key.removesuffix(".weight")
            norm = norm_name(name)
            scale = tensors[f"{norm}.weight"] / np.sqrt(tensors[f"{norm}.running_var"] + 1e-5)
            weights[f"{name}/kernel"] = kernel.transpose(2, 3, 1, 0)
            weights[f"{name}/scale"] = scale
            weights[f"{name}/bias"] = (
                tensors[f"{norm}.bias"] - scale * tensors[f"{norm}.running_mean"]
            )
    stages = [m[1] for key in tensors if (m := re.fullmatch(r"layer(\d)\.\d+\.conv1\.weight", key))]
    depths = tuple(stages.count(stage) for stage in sorted(set(stages)))
    return ResNet(depths, bottleneck="layer1.0.conv3.weight" in tensors), weights


def blank(depths: tuple[int, ...]) -> tuple[nn.Module, dict[str, np.ndarray]]:
    """Returns a bottleneck ResNet whose weights are all zero."""
    shapes = {"conv1": (7, 7, 3, 64)}
    before = 64
    for stage, depth in enumerate(depths):
        for block in range(depth):
            name = f"layer{stage + 1}.{block}"
            width = 64 * 2**stage
            sizes = [(1, 1, before, width), (3, 3, width, width), (1, 1, width, 4 * width)]
            shapes |= {f"{name}.conv{i}": size for i, size in enumerate(sizes, start=1)}
            shapes |= {} if block else {f"{name}.downsample.0": (1, 1, before, 4 * width)}
            before = 4 * width
    parts = (
        (f"{name}/{part}", size if part == "kernel" else size[3:])
        for name, size in shapes.items()
        for part in ("kernel", "scale", "bias")
    )
    return ResNet(depths, bottleneck=True), {
        name: np.zeros(size, np.float32) for name, size in parts
    }
