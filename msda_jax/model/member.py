"""One trained classifier with its preprocessing."""

import dataclasses
import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from msda_jax.core.architecture import Architecture, Variables, split, with_params
from msda_jax.core.arrays import pad_rows, positions, widened
from msda_jax.core.errors import InputError
from msda_jax.core.problem import Target
from msda_jax.core.records import stored
from msda_jax.core.release import Release
from msda_jax.model.forward import batch_statistics, forward
from msda_jax.model.parts import Batch, Predictor
from msda_jax.model.scaling import Scaler, fit_scaler, identity_scaler
from msda_jax.ops.probabilities import probabilities_of
from msda_jax.ops.scaling import on_known_columns

BLOCK_ROWS = 512  # One shape serves every input, and a row's result is the same in any company.
CALIBRATION_ROWS = 2048


class Embedded(NamedTuple):
    """Rows' `embeddings`, and their probabilities or [n, 1] values `p`."""

    embeddings: np.ndarray
    p: np.ndarray


@stored("Member", "source classes architecture scaler variables", optional="label")
@dataclasses.dataclass(frozen=True, eq=False)
class Member(Predictor):
    """A classifier over `classes`. `source` names the view of the target that it reads.

    A regressor has no classes. It has one output, and `label` holds the centre and the spread that
    bring that output to the label's units.
    """

    source: str
    classes: tuple[str, ...]
    architecture: Architecture
    scaler: Scaler
    variables: Variables
    label: tuple[float, float] | None = None

    @property
    def name(self) -> str:
        return self.source

    def transform(self, z: np.ndarray, batch: Batch) -> np.ndarray:
        return self.outputs(batch.view(self.source)).p

    def outputs(self, x: np.ndarray) -> Embedded:
        """Returns the embeddings of unscaled rows, and their probabilities or [n, 1] values."""
        embeddings = []
        logits = []
        for start in range(0, len(x), BLOCK_ROWS):
            block = self.scaler(x[start : start + BLOCK_ROWS])
            z, raw = self._forward(block)
            embeddings.append(np.asarray(z)[: len(block)])
            logits.append(np.asarray(raw)[: len(block)])
        return Embedded(np.concatenate(embeddings), self.from_logits(np.concatenate(logits)))

    def from_logits(self, logits: np.ndarray) -> np.ndarray:
        if self.label:
            centre, spread = self.label
            return centre + spread * logits.astype(float)
        return probabilities_of(logits)

    def _forward(self, x: np.ndarray) -> tuple[Any, Any]:
        if self.architecture.encoder is None:
            return forward(self.variables, x, block=BLOCK_ROWS)
        return _with_jax().outputs(self.architecture, self.variables, pad_rows(x, BLOCK_ROWS))

    def probabilities(self, x: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        """Returns probabilities over a wider list of classes, zero on those it does not know."""
        p = self.outputs(x).p
        return p if self.label else widened(p, self.classes, classes)

    def embeddings(self, x: np.ndarray) -> np.ndarray:
        return self.outputs(x).embeddings

    def calibrated(self, x: np.ndarray, release: Release = Release()) -> "Member":
        """Returns this member with the batch-norm statistics of the unscaled rows `x`."""
        if not self.architecture.widths or len(x) < release.least:
            return self
        x = self.scaler(release.sample(x, CALIBRATION_ROWS))
        if self.architecture.encoder:
            repeated = np.resize(x, (CALIBRATION_ROWS, x.shape[1]))
            stats = _with_jax().batch_stats(self.architecture, self.variables, repeated)
        else:
            stats = batch_statistics(self.variables, x)
        return dataclasses.replace(self, variables={**self.variables, "batch_stats": stats})

    def calibrated_to(self, target: Target) -> "Member":
        return self.calibrated(target.view(self.source), target.release)

    def shaped_as(self, architecture: Architecture) -> Self:
        """Gives a member from a checkpoint its encoder's code back."""
        return dataclasses.replace(self, architecture=architecture)

    def bound(self, module: Any, origin: object) -> Self:
        if self.architecture.encoder is None:
            return self
        return self.shaped_as(_with_jax().bound(self.architecture, self.variables, module, origin))

    def apply(self, encoder: Variables, frozen: Variables, x: Any) -> tuple[Any, Any]:
        """Maps the two parts of `split`, and a scaled batch, to embeddings and logits, in JAX."""
        from msda_jax.nn.network import Network, batch_forward

        return batch_forward(Network(self.architecture), encoder, frozen, x)

    def with_params(self, changed: Variables) -> "Member":
        """Returns this member with some of its layers replaced."""
        return dataclasses.replace(self, variables=with_params(self.variables, changed))

    def split(self) -> tuple[Variables, Variables]:
        """Returns the encoder's weights, and the parts that adaptation leaves frozen."""
        return split(self.variables)

    def restricted(self, classes: tuple[str, ...]) -> "Member":
        """Returns the classifier over some of its classes."""
        if self.label:
            return self
        kept = positions(classes, self.classes)
        params = self.variables["params"]
        head = {name: values[..., kept] for name, values in params["head"].items()}
        return dataclasses.replace(
            self.with_params({"head": head}),
            classes=classes,
            architecture=dataclasses.replace(self.architecture, classes=len(classes)),
        )

    def reading(self, slots: np.ndarray, width: int) -> "Member":
        """Returns the same model for rows of `width`, in which its columns stand at `slots`."""
        if np.array_equal(slots, np.arange(width)):
            return self
        if len(slots) < width or self.architecture.encoder:
            return dataclasses.replace(self, scaler=dataclasses.replace(self.scaler, columns=slots))
        # Moving the weights saves picking the columns of every row.
        order = np.argsort(slots)
        first = self.variables["params"]["dense0"]
        moved = self.with_params({"dense0": {"kernel": first["kernel"][order]}})
        return dataclasses.replace(moved, scaler=self.scaler.reordered(order))


def _with_jax() -> Any:
    return importlib.import_module("msda_jax.nn.own_encoder")


def linear_member(
    source: str,
    classes: Sequence[str],
    kernel: np.ndarray,
    bias: np.ndarray,
    scaler: Scaler | None = None,
) -> Member:
    """Returns the classifier softmax(scaler(x) @ kernel + bias), for a [d, C] `kernel`."""
    head = {"kernel": np.asarray(kernel, np.float32), "bias": np.asarray(bias, np.float32)}
    if not head["kernel"].shape[1:] == head["bias"].shape == (len(classes),):
        raise InputError("The kernel needs a column for each class, and the bias an entry.")
    return Member(
        source,
        tuple(classes),
        Architecture(len(kernel), (), len(classes)),
        scaler or identity_scaler(len(kernel)),
        {"params": {"head": head}, "batch_stats": {}},
    )


def rescaled(member: Member, target: Target) -> Member:
    """Returns the member with its scaling refitted on the target."""
    before = member.scaler
    if before.kind == "none":
        return member
    columns = None if before.columns is None else tuple(before.columns)
    key = (Scaler, before.kind, columns, member.source in target.views and member.source)
    if key not in target.derived:
        x = before.picked(target.view(member.source))
        target.derived[key] = fit_scaler(x, before.kind, target.release)
    scaling = on_known_columns(target.derived[key].scaling, before.scaling)
    return dataclasses.replace(member, scaler=dataclasses.replace(before, **scaling._asdict()))
