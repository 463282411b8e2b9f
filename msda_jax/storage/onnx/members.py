"""One member's outputs: a network, or pooled learners with their frame and votes."""

from collections.abc import Sequence

import numpy as np

from msda_jax.core.arrays import positions
from msda_jax.nn.architecture import folded_norm, head_kernel
from msda_jax.nn.learners import Forest, KernelRidge, Learner, Linear
from msda_jax.nn.member import Member
from msda_jax.nn.pooled import Frame, Pooled, Refinement, Vote
from msda_jax.storage.onnx.graph import DOUBLE, FLOAT, INTEGER, Value, total
from msda_jax.storage.onnx.rows import scaled


def member_outputs(x: Value, member: Member | Pooled, classes: Sequence[str]) -> Value:
    own = _pooled(x, member) if isinstance(member, Pooled) else _network(x, member)
    if member.label:
        return own * float(member.label[1]) + float(member.label[0])
    return own @ np.eye(len(classes), dtype="f")[positions(member.classes, classes)]


def _network(x: Value, member: Member) -> Value:
    params, stats = member.variables["params"], member.variables["batch_stats"]
    z = scaled(x, member.scaler)
    for i in range(len(stats)):
        factor, term = folded_norm(params[f"norm{i}"], stats[f"norm{i}"])
        z = z @ params[f"dense{i}"]["kernel"] * factor + term
        z = z.then("Max", z.then("Min", 0.0).then("Exp") - 1.0)
    logits = z @ head_kernel(params["head"]) + params["head"]["bias"]
    return logits if member.label else logits.then("Softmax")


def _pooled(x: Value, member: Pooled) -> Value:
    z = _framed(x, member.frame)
    learnt = [_learner(z, learner) for learner in member.learners]

    def vote(own: Vote) -> Value:
        p = total(found * float(share) for found, share in zip(learnt, own.mix, strict=True))
        if (refinement := own.refinement) is None:
            return p
        logits = (p + Refinement.FLOOR).then("Log") + refinement.bias
        if refinement.scaler is not None:
            logits += scaled(x, refinement.scaler) @ refinement.kernel
        return logits.then("Softmax")

    return total(
        vote(v) * float(share) for v, share in zip(member.votes, member.shares, strict=True)
    )


def _framed(x: Value, frame: Frame) -> Value:
    z, graph = scaled(x, frame.scaler), x.graph
    if frame.cuts is not None and frame.levels is not None:
        steps, width = frame.levels.shape
        cuts = graph.constant(np.vstack([frame.cuts, frame.cuts[-1:]]).T.ravel())
        at = (z * 0.0).cast(INTEGER) + np.arange(width) * steps
        for step in 2 ** np.arange(steps.bit_length() - 1)[::-1]:  # A binary search.
            at += (z > cuts.then("Gather", at + (step - 1))).cast(INTEGER) * step
        z = graph.op("Gather", frame.levels.T.ravel(), at)
    return z if frame.basis is None else z @ frame.basis


def near(z: Value, landmarks: np.ndarray, gamma: float) -> Value:
    squares = (z * z).row_sums() + np.sum(landmarks**2, axis=1) - z @ (2 * landmarks.T)
    return (squares * -float(gamma)).then("Exp")


def _learner(z: Value, learner: Learner) -> Value:
    if isinstance(learner, Forest):
        return _forest(z, learner)
    if isinstance(learner, Linear):
        scores = z @ learner.kernel + learner.bias
        return scores.then("Softmax") if len(learner.bias) > 1 else scores
    scores = near(z, learner.landmarks, learner.gamma) @ learner.weights + learner.bias
    if len(learner.bias) == 1:
        return scores
    kept = scores.clip(0, 1)
    return (kept * kept + KernelRidge.FLOOR).normalised()


def _forest(z: Value, forest: Forest) -> Value:
    forks, (leaves, outputs) = len(forest.feature), forest.values.shape

    def numbered(names: np.ndarray) -> np.ndarray:
        return np.where(names < 0, forks + ~names, names)

    children = np.vstack([numbered(forest.children), np.zeros((leaves, 2), int)])
    tree, level = np.zeros(forks + leaves, int), numbered(forest.roots)
    tree[level], order = np.arange(len(level)), []
    while len(level):
        order.append(level)
        parents = level[level < forks]
        level = children[parents].ravel()
        tree[level] = np.repeat(tree[parents], 2)
    nodes = np.concatenate(order)
    nodes = nodes[np.argsort(tree[nodes], kind="stable")]  # Tree by tree, each from its root.
    leaf, target = np.nonzero(np.c_[np.ones(leaves), forest.values[:, 1:]])
    found = z.cast(FLOAT).then(
        "TreeEnsembleRegressor",
        domain="ai.onnx.ml",
        n_targets=outputs,
        nodes_treeids=tree[nodes].tolist(),
        nodes_nodeids=nodes.tolist(),
        nodes_modes=np.where(nodes < forks, "BRANCH_LEQ", "LEAF").tolist(),
        nodes_featureids=np.pad(forest.feature, (0, leaves))[nodes].tolist(),
        nodes_values=np.pad(forest.threshold, (0, leaves))[nodes].tolist(),
        nodes_truenodeids=children[nodes, 0].tolist(),
        nodes_falsenodeids=children[nodes, 1].tolist(),
        target_treeids=tree[forks + leaf].tolist(),
        target_nodeids=(forks + leaf).tolist(),
        target_ids=target.tolist(),
        target_weights=forest.values[leaf, target].tolist(),
    )
    return found.cast(DOUBLE) / float(len(forest.roots))
