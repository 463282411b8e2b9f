"""The target's validation rows. They stay with the target, which scores the sites' models."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from msda_jax.core.architecture import Variables
from msda_jax.methods.cmda_ot.stages import accuracy, chosen_option
from msda_jax.model.member import Member
from msda_jax.sites.client import ServerMessage


class Validation(NamedTuple):
    """Scaled rows, and their class indices or their labels on the message's scale."""

    message: ServerMessage
    rows: np.ndarray
    labels: np.ndarray

    def score(self, variables: Variables, classes: Sequence[str]) -> float:
        """Returns a model's accuracy, if it may predict only `classes`."""
        message = self.message
        scaler = message.scaler.identity()
        label = message.label and (0.0, 1.0)
        p = Member("", message.classes, message.architecture, scaler, variables, label)(self.rows)
        if label:  # Like an accuracy, this lies between 0 and 1.
            return float(1 / (1 + np.mean((p[:, 0] - self.labels) ** 2)))
        return float(accuracy(p, self.labels, np.isin(message.classes, classes)))

    def choose(
        self, reply: Mapping[str, Any], classes: Sequence[str]
    ) -> tuple[int, dict[str, Any]]:
        """Picks among a site's original rows, which come first, and each transport of the grid."""
        original, *scores = (self.score(model, classes) for model in reply["models"])
        grid = [
            point | {"score": score} for point, score in zip(reply["grid"], scores, strict=True)
        ]
        report = {
            "kept": False,
            "score_original": original,
            "score_transported": None,
            "grid": grid,
        }
        if not grid:
            return 0, report
        best = int(np.argmax(scores))
        chosen = int(
            chosen_option(np.array([original, *scores]), self.message.config.transport.keep)
        )
        report |= {"kept": chosen > 0, "score_transported": scores[best], "solver": grid[best]}
        return chosen, report
