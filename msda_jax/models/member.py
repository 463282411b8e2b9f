"""One trained classifier with its preprocessing."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from msda_jax.devices import pad_rows
from msda_jax.domains import sample_rows
from msda_jax.models.network import Architecture, Network, Variables
from msda_jax.models.scaler import Scaler

BLOCK_ROWS = 512  # One shape serves every input, and a row's result is the same in any company.
_CALIBRATION_ROWS = 2048


@dataclasses.dataclass(frozen=True, eq=False)
class Member:
    """A classifier over `classes`. `source` names the view of the target that it reads."""

    source: str
    classes: tuple[str, ...]
    architecture: Architecture
    scaler: Scaler
    variables: Variables

    def outputs(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the embeddings and probabilities of unscaled rows."""
        variables = jax.device_put(self.variables)
        embeddings, probabilities = [], []
        for start in range(0, len(x), BLOCK_ROWS):
            block = self.scaler(x[start : start + BLOCK_ROWS])
            z, p = _forward(self.architecture, variables, pad_rows(block, BLOCK_ROWS))
            embeddings.append(np.asarray(z)[: len(block)])
            probabilities.append(np.asarray(p)[: len(block)])
        return np.concatenate(embeddings), np.concatenate(probabilities)

    def probabilities(self, x: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        """Returns probabilities over a wider list of classes, zero on those it does not know."""
        p = np.zeros((len(x), len(classes)), np.float32)
        p[:, positions(self.classes, classes)] = self.outputs(x)[1]
        return p

    def calibrated(self, x: np.ndarray) -> "Member":
        """Returns this member with the batch-norm statistics of the unscaled rows `x`."""
        if not self.architecture.widths:
            return self
        rows = sample_rows(len(x), _CALIBRATION_ROWS)
        padded = pad_rows(self.scaler(x, rows), _CALIBRATION_ROWS)
        mask = np.arange(_CALIBRATION_ROWS) < len(rows)
        stats = jax.device_get(_batch_stats(self.architecture, self.variables, padded, mask))
        return dataclasses.replace(self, variables={**self.variables, "batch_stats": stats})

    def with_params(self, changed: Variables) -> "Member":
        params = {**self.variables["params"], **changed}
        return dataclasses.replace(self, variables={**self.variables, "params": params})

    def split(self) -> tuple[Variables, Variables]:
        """Returns the encoder's weights, and the parts that adaptation leaves frozen."""
        encoder = dict(self.variables["params"])
        return encoder, {"head": encoder.pop("head"), "stats": self.variables["batch_stats"]}

    def restricted(self, classes: tuple[str, ...]) -> "Member":
        """Returns the classifier over some of its classes."""
        kept, params = positions(classes, self.classes), self.variables["params"]
        head = {name: values[..., kept] for name, values in params["head"].items()}
        return dataclasses.replace(
            self.with_params({"head": head}),
            classes=classes,
            architecture=dataclasses.replace(self.architecture, classes=len(classes)),
        )

    def reordered(self, columns: np.ndarray) -> "Member":
        """Returns the same classifier for input whose column j was column `columns[j]`."""
        first = self.variables["params"]["dense0"]
        moved = self.with_params({"dense0": {"kernel": first["kernel"][columns]}})
        return dataclasses.replace(moved, scaler=self.scaler.reordered(columns))


def positions(names: Sequence[str], among: Sequence[str]) -> np.ndarray:
    place = {name: i for i, name in enumerate(among)}
    return np.array([place[name] for name in names], np.int32)


@functools.partial(jax.jit, static_argnums=0)
def _forward(architecture: Architecture, variables: Variables, x: Array) -> tuple[Array, Array]:
    with jax.default_matmul_precision("highest"):
        z, logits = Network(architecture).apply(variables, x)
    return z, jax.nn.softmax(jnp.asarray(logits))


@functools.partial(jax.jit, static_argnums=0)
def _batch_stats(architecture: Architecture, variables: Variables, x: Array, mask: Array) -> Array:
    network = Network(architecture, momentum=0.0)
    with jax.default_matmul_precision("highest"):
        _, changed = network.apply(variables, x, batch_stats=True, mask=mask, mutable="batch_stats")
    return changed["batch_stats"]
