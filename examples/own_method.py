"""A method of your own: each source's encoder learns to be sure, yet varied, on the target."""

import dataclasses

import jax
import optax
from jax.scipy.special import entr
from sklearn.datasets import make_blobs

import msda_jax


def adapted(problem, start, workspace):
    members, target = start.model.members, problem.target

    def one_shape(group):
        def loss(encoder, carry, key, x, frozen):
            p = jax.nn.softmax(group[0].apply(encoder, frozen, x)[1]) + 1e-9
            information = entr(p.mean(axis=0)).sum() - entr(p).sum(axis=1).mean()
            return -information, (carry, {"information": information})

        lanes = []
        for member in group:
            (encoder, frozen), x = member.split(), member.scaler(target.view(member.source))
            lanes.append(msda_jax.Lane(member.source, problem.seed, encoder, (x,), (frozen,)))
        step = msda_jax.descent_step(loss, optax.adam(1e-3))
        return msda_jax.train_lanes(step, lanes, workspace, phase="infomax", steps=40, batch=64)

    done = {}
    for shape in dict.fromkeys(member.architecture for member in members):
        group = [member for member in members if member.architecture == shape]
        for member, trained in zip(group, one_shape(group), strict=True):
            done[member] = member.with_params(trained.params).calibrated(target.view(member.source))
    model = dataclasses.replace(start.model, members=tuple(done[member] for member in members))
    return dataclasses.replace(start, model=model)


def run(problems, workspace):
    starts = msda_jax.get_method("source-only")(problems, workspace)
    return [adapted(*pair, workspace) for pair in zip(problems, starts, strict=True)]


INFOMAX = msda_jax.Method("infomax", run, uses=("encoder",))

if __name__ == "__main__":
    msda_jax.check_method(INFOMAX)
    x, y = make_blobs(1200, n_features=8, centers=4, cluster_std=3, random_state=0)
    sources = {"a": (x[:400], y[:400]), "b": (x[400:800] - 1, y[400:800])}
    target = msda_jax.Domain("new", 1.5 * x[800:] + 8, y[800:])
    (row,) = msda_jax.sweep(sources, target, methods=[INFOMAX])
    print(f"Accuracy: {row['unadapted_accuracy']:.2f} to {row['accuracy']:.2f}")
