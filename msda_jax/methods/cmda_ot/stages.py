"""The target's side of CMDA-OT, as pure functions of NumPy's arrays or JAX's.

`sites.stages` has the client's side, and `averaging` the end of a round.
"""

from typing import Any

from msda_jax.core.arrays import namespace

_ROWS_PER_CLASS = 30  # Fewer leave a cluster too small for its neighbour graph.
_MOST_ROWS = 4096


def validation_size(rows: int, classes: int, share: float) -> int:
    return min(rows, _MOST_ROWS, max(round(share * rows), _ROWS_PER_CLASS * classes))


def vote(ballots: Any, distances: Any, classes: int) -> Any:
    """Names each cluster by the majority of [K, clusters] `ballots`, or -1 if no source names it.

    A tie goes to the tied class of the source nearest the target. That is also the paper's rule
    for two sources, and one source decides alone.
    """
    xp = namespace(ballots, distances)
    cast = ballots[..., None] == xp.arange(classes)
    nearness = len(ballots) - xp.argsort(xp.argsort(distances, stable=True))
    support = cast.sum(axis=0) * (len(ballots) + 1) + (cast * nearness[:, None, None]).max(axis=0)
    return xp.where(support.any(axis=1), support.argmax(axis=1), -1).astype(xp.int32)


def accuracy(p: Any, labels: Any, known: Any) -> Any:
    """Scores [n, C] probabilities that may answer only the `known` classes. -1 is no label."""
    return ((p * known).argmax(axis=1) == labels).sum() / (labels >= 0).sum().clip(min=1)


def chosen_option(scores: Any, keep: str) -> Any:
    """Picks among a source's own rows, which come first, and each of its transports."""
    transported = keep == "always" and len(scores) > 1
    return 1 + scores[1:].argmax() if transported else scores.argmax()


def round_merit(rule: str, scores: Any, rows: Any) -> Any:
    """Returns [K] numbers to which the clients' weights are proportional, by `rule`."""
    return {"accuracy": scores, "samples": rows, "equal": 0 * scores + 1}[rule]
