"""Gives any encoder the one form that methods use: linen, on flat rows."""

from typing import Any

import flax.linen as nn
import jax
from jax import Array

from msda_jax.core.columns import Raster
from msda_jax.nn.small import Small


class Shaped(nn.Module):
    """Shows a user's encoder each picture or signal in its shape."""

    inner: nn.Module
    raster: Raster
    unscaled: bool

    def __call__(self, x: Array, *, train: bool) -> Array:
        return self.inner(x.reshape(-1, *self.raster.shape), train=train)


class FromNnx(nn.Module):
    """Holds an NNX module's parameters and batch statistics as linen's. Its dropout is off."""

    source: Any
    unscaled: bool

    @nn.compact
    def __call__(self, x: Array, *, train: bool) -> Array:
        from flax import nnx

        graph, *parts, rest = self.source()
        (weights, weight_tree), (stats, stat_tree) = map(jax.tree.flatten, parts)
        weights = [
            self.param(f"weight{i}", lambda _, start=weight: start)
            for i, weight in enumerate(weights)
        ]
        kept = [
            self.variable("batch_stats", f"statistic{i}", lambda start=statistic: start)
            for i, statistic in enumerate(stats)
        ]
        module = nnx.merge(
            graph,
            jax.tree.unflatten(weight_tree, weights),
            jax.tree.unflatten(stat_tree, [variable.value for variable in kept]),
            rest,
            copy=True,
        )
        module.set_attributes(
            deterministic=True, use_running_average=not train, raise_if_not_found=False
        )
        z = module(x)
        for statistic, updated in zip(
            kept if train else (), jax.tree.leaves(nnx.state(module, nnx.BatchStat)), strict=False
        ):
            statistic.value = updated
        return z


def on_flat_rows(module: Any, raster: Raster | None) -> Any:
    """With no `module`, it is our own for the `raster`."""
    if module is None:
        return raster and Small(raster)
    unscaled = bool(getattr(module, "unscaled", False))
    if not isinstance(module, nn.Module):
        from flax import nnx

        if not isinstance(module, nnx.Module):
            return module
        parts = nnx.split(module, nnx.Param, nnx.BatchStat, ...)
        module = FromNnx(lambda: parts, unscaled)
    return Shaped(module, raster, unscaled) if raster else module
