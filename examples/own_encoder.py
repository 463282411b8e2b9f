"""Adapt with your own linen encoder, then save and load the model."""

import tempfile

import flax.linen as nn
from sklearn.datasets import make_blobs

import msda_jax


class Residual(nn.Module):
    width: int = 16

    @nn.compact
    def __call__(self, x, *, train):
        x = nn.Dense(self.width)(x)
        inner = nn.gelu(nn.BatchNorm(use_running_average=not train)(x))
        return x + nn.Dense(self.width)(nn.Dropout(0.1, deterministic=not train)(inner))


x, y = make_blobs(1200, n_features=8, centers=4, cluster_std=3, random_state=0)
sources = {"a": (x[:400], y[:400]), "b": (x[400:800] - 1, y[400:800])}
target = msda_jax.Domain("new", 1.5 * x[800:] + 8, y[800:])  # Its labels are only for scoring.

result = msda_jax.adapt(sources, target, method="smuda", encoder=Residual())
with tempfile.TemporaryDirectory() as folder:
    result.model.save(f"{folder}/model.msda")
    model = msda_jax.load_model(f"{folder}/model.msda", encoder=Residual())
assert (model.predict(target).probabilities == result.predictions.probabilities).all()
print(f"Accuracy: {result.summary['unadapted_accuracy']:.2f} to {result.summary['accuracy']:.2f}")
