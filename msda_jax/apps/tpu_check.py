"""Compiles the real train steps for a 16-chip TPU v5e at DomainNet's size, without a TPU.

Run `python -m msda_jax.tpu_check` with the `tpu` extra. It shows that each program compiles and
fits, not that it is right or fast.
"""

import argparse
import math
import os
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies

from msda_jax.core.arrays import Tree, bucket
from msda_jax.core.columns import IMAGE_SIZE
from msda_jax.core.config import load_config
from msda_jax.core.fingerprints import key_for
from msda_jax.core.problem import Source, Target
from msda_jax.engine import devices
from msda_jax.engine.loop import SCAN_STEPS, Job, scan_steps
from msda_jax.engine.phases import Layout, Workspace
from msda_jax.engine.tasks import first_state
from msda_jax.methods.smuda.phases import AdaptRequest, adapt_jobs
from msda_jax.model.scaling import fit_scaler
from msda_jax.nn.backbones import resnet
from msda_jax.nn.steps import State
from msda_jax.sites.client import ClientRequest, ServerMessage, client_job
from msda_jax.sites.finetune import FineTune
from msda_jax.sites.stages import transport_block
from msda_jax.sites.training import SiteRequest, source_job, train_sites

CLASSES = 345
SOURCES = 5
BATCH = 2415
FEATURES = 2048
ROWS = 175_000
BLOCK = 4096
PICTURES = 256
_CHIP_BYTES = 16e9
# With these, libtpu looks for no hardware and opens no connection.
_OFFLINE = {
    "TPU_SKIP_MDS_QUERY": "1",
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
    "TPU_ACCELERATOR_TYPE": "v5litepod-16",
    "TPU_WORKER_HOSTNAMES": "localhost",
}


def _jobs() -> dict[str, Job]:
    """Builds each phase's job on a few rows; only its shapes are used."""
    config = load_config("smuda-paper", {"adapt.batch": BATCH, "source.steps": 1})
    x = np.random.default_rng(0).standard_normal((2 * CLASSES, FEATURES), np.float32)
    source = Source(
        "source", x, np.arange(len(x), dtype="i") % CLASSES, tuple(map(str, range(CLASSES)))
    )
    request = SiteRequest(source, config, 0)
    scaler = fit_scaler(x, config.scaling)
    (site,) = train_sites([request], Workspace())
    (adaptation,) = adapt_jobs([AdaptRequest(site, Target("target", x), config, 0)], Layout())
    message = ServerMessage(source.classes, scaler, x, config, 0)
    return {
        "smuda: source training": source_job(request),
        "smuda: adaptation": adaptation,
        "cmda-ot: client training": client_job(
            ClientRequest(source, message, {}), None, message.start, 1
        ),
    }


def _programs(chips: tuple[Any, ...], lanes: int) -> Iterator[tuple[str, Any]]:
    def stacked(tree: Tree) -> Tree:
        def one(leaf: Any) -> jax.ShapeDtypeStruct:
            dtype = jax.dtypes.canonicalize_dtype(np.asarray(leaf).dtype)
            return jax.ShapeDtypeStruct((len(chips), lanes, *np.shape(leaf)), dtype)

        return jax.tree.map(one, tree)

    def zeros(*shape: int, dtype: Any = np.float32) -> np.ndarray:
        return np.broadcast_to(np.zeros((), dtype), shape)

    for name, job in _jobs().items():
        task = job.task
        data = dict(task.data)
        derived = jax.eval_shape(task.recipe.derived, data.pop("derive", None))
        data |= {key: zeros(*leaf.shape) for key, leaf in derived.items()}
        for key in data["counts"]:
            example = np.asarray(data[key])
            data[key] = zeros(bucket(ROWS), *example.shape[1:], dtype=example.dtype)
        program = devices.mapped(scan_steps, task.recipe, shared=2, donate=True, on=chips)
        lane = stacked((first_state(task), data))
        yield name, program.lower(*lane, np.int32(0), np.int32(1))

    rows = zeros(BLOCK, FEATURES)
    weights = zeros(BLOCK)
    block = {"x": rows, "target": rows, "a": weights, "b": weights, "y": zeros(BLOCK, dtype="i")}
    settings = {"epsilon": 0.01, "eta": 0.1, "max_iterations": 1000, "slack": 1.0}
    program = devices.mapped(transport_block, CLASSES, "l1l2", True, on=chips)
    yield "cmda-ot: transport", program.lower(stacked(block), stacked(settings))
    yield "ResNet-50, one lane on all", _spanning_resnet(chips)


def _spanning_resnet(chips: tuple[Any, ...]) -> Any:
    """Fine-tuning with one batch spread over the chips. Only the weights' shapes are used."""
    pixels = np.zeros((1, IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
    y = np.zeros((SCAN_STEPS, PICTURES), "i")
    module, weights = resnet.blank((3, 4, 6, 3))
    params = {"backbone": weights, "head": np.zeros((FEATURES, CLASSES), "f")}
    recipe = FineTune(module, PICTURES)
    settings = {"learning_rate": 1e-4}
    moments = jax.tree.leaves(jax.eval_shape(recipe.optimizer(settings, 0).init, params))
    data = {
        "pixels": np.broadcast_to(pixels, (*y.shape, *pixels.shape[1:])),
        "y": y,
        "key": key_for(0),
        "settings": settings,
    }
    lane = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(
            (1, 1, *np.shape(a)), jax.dtypes.canonicalize_dtype(np.result_type(a))
        ),
        (State(params, moments, np.int32(0)), data),
    )
    return devices.spanning(scan_steps, recipe, on=chips).lower(*lane, np.int32(0), np.int32(1))


def main() -> int:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--runs", type=int, default=1, help="seeds or settings to run at once")
    runs = flags.parse_args().runs
    jax.config.update("jax_platforms", "cpu")
    with tempfile.TemporaryDirectory() as logs:
        os.environ.update(_OFFLINE, TPU_LOG_DIR=logs)
        try:
            chips = tuple(topologies.get_topology_desc("v5e:4x4", "tpu").devices)
        except RuntimeError as error:
            sys.exit(f'This check needs libtpu: pip install ".[tpu]". ({error})')
        lanes = math.ceil(SOURCES * runs / len(chips))
        largest = 0
        print(f"{SOURCES * runs} lanes on {len(chips)} chips, {lanes} a chip. Compiled, never run.")
        for name, lowered in _programs(chips, lanes):
            use = lowered.compile().memory_analysis()
            held = use.argument_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes
            largest = max(largest, total := held + use.temp_size_in_bytes)
            print(f"  {name:26} {total / 1e9:5.2f} GB a chip", flush=True)
    print("Every program fits." if largest < _CHIP_BYTES else "A program is over a chip's 16 GB.")
    return int(largest >= _CHIP_BYTES)
