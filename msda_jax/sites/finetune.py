"""Fine-tunes a backbone on one source, as the SMUDA paper does before freezing it."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from ml_collections import ConfigDict

from msda_jax.core.arrays import Tree
from msda_jax.core.columns import IMAGE_SIZE, Extractor
from msda_jax.core.fingerprints import fingerprint, key_for
from msda_jax.data.images.batches import decoded_batches
from msda_jax.data.images.sets import Images
from msda_jax.engine.compilation import compilation_cache
from msda_jax.engine.loop import SCAN_STEPS, Job, train_phase
from msda_jax.engine.phases import Slot, Workspace
from msda_jax.engine.tasks import Recipe, Task, Trained, task_data
from msda_jax.nn.backbones.backbone import Backbone, features, load_backbone
from msda_jax.nn.steps import Metrics, State, Step, cross_entropy, descent_step

_HEAD_SPEED = 10
_ACTIVATION_BYTES = 2**27  # An image's, in ResNet-50.


@dataclasses.dataclass(frozen=True)
class FineTune(Recipe):
    """Trains on one scan's worth of `pixels` and `y`. Batch norm keeps its ImageNet statistics."""

    module: nn.Module
    batch: int
    matmul: str = "float32"

    @property
    def precision(self) -> str:
        return self.matmul

    def working_bytes(self, state: State) -> int:
        return _ACTIVATION_BYTES * self.batch

    def turn(
        self, data: Tree, carry: Tree, key: Array, progress: Array
    ) -> tuple[Step, tuple[Any, ...]]:
        return descent_step(self.loss, self.optimizer(data["settings"], progress)), (data, key)

    def loss(
        self, params: Tree, carry: Tree, data: Tree, key: Array
    ) -> tuple[Array, tuple[Tree, Metrics]]:
        pixels, y = (data[name][carry % SCAN_STEPS] for name in ("pixels", "y"))
        mirrored = jax.random.bernoulli(key, shape=(len(y), 1, 1, 1))
        z = features(
            self.module, params["backbone"], jnp.where(mirrored, pixels[:, :, ::-1], pixels)
        )
        logits = z @ params["head"]
        loss = cross_entropy(logits, y, jnp.ones(logits.shape[1], bool), 0.1)
        return loss, (carry + 1, {"cross_entropy": loss})

    def optimizer(self, settings: Tree, progress: Array | float) -> optax.GradientTransformation:
        rates = {
            "backbone": settings["learning_rate"],
            "head": _HEAD_SPEED * settings["learning_rate"],
        }
        parts = {name: optax.sgd(rate, momentum=0.9, nesterov=True) for name, rate in rates.items()}
        return optax.partition(parts, {name: name for name in parts})


@compilation_cache()
def fine_tuned(
    sources: Sequence[Images],
    shared: Extractor,
    settings: ConfigDict,
    seed: int,
    workspace: Workspace,
) -> list[Extractor]:
    backbone = load_backbone(shared)
    sources = [dataclasses.replace(images, framing=backbone.framing) for images in sources]
    start = fingerprint(backbone.weights, settings, seed)
    slots = [Slot(s.name, "finetune", fingerprint(start, _digest(s), s.labels)) for s in sources]

    recipe = FineTune(backbone.module, settings.batch, workspace.matmul)

    def jobs(missing: list[tuple[Images, Slot]]) -> list[Job]:
        return [_job(images, backbone, recipe, settings, seed, slot) for images, slot in missing]

    def weights_of(_: Any, trained: Trained) -> Tree:
        return trained.params["backbone"]

    requests = list(zip(sources, slots, strict=True))
    tuned = train_phase(requests, slots, workspace, "Fine-tuning", jobs, weights_of)
    return [dataclasses.replace(shared, tuned=weights) for weights in tuned]


def _digest(images: Images) -> str:
    digest = hashlib.sha256()
    for index in range(len(images.paths)):
        digest.update(images.read(index))
    return digest.hexdigest()


def _job(
    images: Images,
    backbone: Backbone,
    recipe: FineTune,
    settings: ConfigDict,
    seed: int,
    slot: Slot,
) -> Job:
    place = {label: i for i, label in enumerate(dict.fromkeys(images.labels or ()))}
    y = np.array([place[label] for label in images.labels or ()], np.int32)
    key = key_for(seed, images.name, "finetune")
    one_image = jax.ShapeDtypeStruct((1, IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
    width = jax.eval_shape(
        functools.partial(features, backbone.module), backbone.weights, one_image
    )

    def stream(first: int) -> dict[str, np.ndarray]:
        rows = np.random.default_rng([*key, first]).integers(
            len(y), size=(SCAN_STEPS, settings.batch)
        )
        batches = decoded_batches(images, rows.ravel().tolist(), settings.batch)
        return {"pixels": np.stack([pixels for _, pixels in batches]), "y": y[rows]}

    params = {"backbone": backbone.weights, "head": np.zeros((width.shape[1], len(place)), "f")}
    data = task_data(key, {"learning_rate": settings.learning_rate})
    task = Task(recipe, settings.steps, State(params, None, np.int32(0)), data)
    return Job(task, images.name, "finetune", slot, stream)
