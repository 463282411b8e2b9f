"""The simple learners."""

import numpy as np

from msda_jax.core.errors import InputError
from msda_jax.model.forward import folded_norm, head_kernel
from msda_jax.model.learners import Forest, KernelRidge, Linear
from msda_jax.model.member import Member
from msda_jax.outputs.onnx.graph import DOUBLE, FLOAT, Flow, Value, emit
from msda_jax.outputs.onnx.rasters import small_encoder


def near(z: Value, landmarks: np.ndarray, gamma: float) -> Value:
    squares = (z * z).row_sums() + np.sum(landmarks**2, axis=1) - z @ (2 * landmarks.T)
    return (squares * -float(gamma)).then("Exp")


@emit.register
def _linear(part: Linear, z: Value, flow: Flow) -> Value:
    scores = z @ part.kernel + part.bias
    return scores.then("Softmax") if len(part.bias) > 1 else scores


@emit.register
def _kernel_ridge(part: KernelRidge, z: Value, flow: Flow) -> Value:
    scores = near(z, part.landmarks, part.gamma) @ part.weights + part.bias
    if len(part.bias) == 1:
        return scores
    kept = scores.clip(0, 1)
    return (kept * kept + KernelRidge.FLOOR).normalised()


@emit.register
def _network(part: Member, x: Value, flow: Flow) -> Value:
    params = part.variables["params"]
    stats = part.variables["batch_stats"]
    z = flow.through(part.scaler)
    if encoder := part.architecture.encoder:
        if not (encoder.ours and encoder.raster):
            raise InputError(f"ONNX cannot hold the encoder {encoder.name}.")
        z = small_encoder(z, encoder.raster, params["encoder"], stats["encoder"])
        stats = {}
    for i in range(len(stats)):
        factor, term = folded_norm(params[f"norm{i}"], stats[f"norm{i}"])
        z = z @ params[f"dense{i}"]["kernel"] * factor + term
        z = z.then("Max", z.then("Min", 0.0).then("Exp") - 1.0)
    logits = z @ head_kernel(params["head"]) + params["head"]["bias"]
    if part.label:
        return logits * float(part.label[1]) + float(part.label[0])
    return logits.then("Softmax")


@emit.register
def _forest(forest: Forest, z: Value, flow: Flow) -> Value:
    forks = len(forest.feature)
    (leaves, outputs) = forest.values.shape

    def numbered(names: np.ndarray) -> np.ndarray:
        return np.where(names < 0, forks + ~names, names)

    children = np.vstack([numbered(forest.children), np.zeros((leaves, 2), int)])
    tree = np.zeros(forks + leaves, int)
    level = numbered(forest.roots)
    tree[level] = np.arange(len(level))
    order = []
    while len(level):
        order.append(level)
        parents = level[level < forks]
        level = children[parents].ravel()
        tree[level] = np.repeat(tree[parents], 2)
    nodes = np.concatenate(order)
    nodes = nodes[np.argsort(tree[nodes], kind="stable")]  # Tree by tree, each from its root.
    leaf, target = np.nonzero(np.c_[np.ones(leaves), forest.values[:, 1:]])
    reached = z.cast(FLOAT).then(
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
    return reached.cast(DOUBLE) / float(len(forest.roots))
