"""Adapt with your own loss between point sets, and watch it fall."""

import jax.numpy as jnp
from sklearn.datasets import make_blobs

import msda_jax


def energy_distance(key, x, y):
    def mean_distance(a, b):
        return jnp.sqrt(((a[:, None] - b) ** 2).sum(axis=2) + 1e-6).mean()

    return 2 * mean_distance(x, y) - mean_distance(x, x) - mean_distance(y, y)


def watch(event):
    # TensorBoard: writer.add_scalars(f"{event.phase}/{event.source}", event.metrics, event.step)
    if event.phase == "adapt" and event.step % 25 == 1:
        print(f"{event.source}, step {event.step}: {event.metrics['discrepancy']:.3f}")


x, y = make_blobs(1200, n_features=8, centers=4, cluster_std=3, random_state=0)
sources = {"a": (x[:400], y[:400]), "b": (x[400:800] - 1, y[400:800])}
target = msda_jax.Domain("new", 1.5 * x[800:] + 8, y[800:])  # Its labels are only for scoring.

config = {"adapt": {"batch": 64}}
result = msda_jax.adapt(
    sources, target, method="smuda", config=config, discrepancy=energy_distance, callback=watch
)
print(f"Accuracy: {result.summary['unadapted_accuracy']:.2f} to {result.summary['accuracy']:.2f}")
