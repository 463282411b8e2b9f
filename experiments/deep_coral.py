"""SKADA's Deep CORAL on the pooled sources, untuned, with a network like ours."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from skada.deep import DeepCoral
from torch import nn

from msda_jax.core.columns import IMAGE, SIGNAL
from msda_jax.nn.small import EMBEDDING, LAYERS


class Network(nn.Module):
    """Takes pictures or signals with their channels first, or a frozen encoder's features."""

    def __init__(self, shape: Sequence[int], classes: int) -> None:
        super().__init__()
        channels, layers = shape[0], []
        for width, stride in {3: LAYERS[IMAGE], 2: LAYERS[SIGNAL], 1: ()}[len(shape)]:
            if len(shape) == 3:
                layers += [nn.Conv2d(channels, width, 3, stride, 1), nn.BatchNorm2d(width)]
            else:
                layers += [nn.Conv1d(channels, width, 5, stride, 2), nn.BatchNorm1d(width)]
            layers.append(nn.ELU())
            channels = width
        layers += [nn.AdaptiveAvgPool1d(1)] * (len(shape) == 2) + [nn.Flatten()]
        flat = nn.Sequential(*layers)(torch.zeros(2, *shape)).shape[1]
        self.encoder = nn.Sequential(
            *layers, nn.Linear(flat, EMBEDDING), nn.BatchNorm1d(EMBEDDING), nn.ELU()
        )
        self.head = nn.Linear(EMBEDDING, classes)

    def forward(self, x: torch.Tensor, sample_weight: None = None) -> torch.Tensor:
        return self.head(self.encoder(x))


def deep_coral(x: np.ndarray, y: np.ndarray, held: np.ndarray, steps: int, batch: int) -> float:
    """Returns the accuracy on the `held` rows, in percent. `x` has its channels last."""
    torch.manual_seed(0)
    over = tuple(range(x.ndim - 1))
    x = (x - x[~held].mean(over)) / (x[~held].std(over) + 1e-6)
    x = np.ascontiguousarray(np.moveaxis(x, -1, 1), np.float32)
    classes, y = np.unique(y, return_inverse=True)
    ids = np.where(held, -1, 1)
    model = DeepCoral(
        Network(x.shape[1:], len(classes)),
        "encoder",
        batch_size=batch,
        max_epochs=math.ceil(steps * batch / np.sum(~held)),
        optimizer=torch.optim.Adam,
        lr=1e-3,
        train_split=None,
        verbose=0,
    )
    with warnings.catch_warnings(action="ignore"):
        model.fit(x, np.where(held, -1, y), sample_domain=ids)
        return 100 * float(np.mean(model.predict(x[held], sample_domain=ids[held]) == y[held]))
