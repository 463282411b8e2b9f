"""The commands whose results are stored in `v2`. Together they write every kind of part."""

import flax.linen as nn

from tests.released.cases import BACKBONE

SMALL = ["--config", "quick", "--set", "network.widths=8,4", "--set", "auto.trees=2"]
_EVERY_CANDIDATE = ["--set", "auto.temperature=5"]


def _domains(kind, suffix="csv"):
    a, b, t = (f"data/{kind}_{name}.{suffix}" for name in "abt")
    return ["--source", a, b, "--target", t, *SMALL]


_LABELS = ["--target-labels", "data/labels.csv"]
_PHOTOS = ["--source", "../v1/data/photos/a", "--target", "../v1/data/photos/t"]
RUNS = {
    "auto": [
        *_domains("blobs"),
        *_EVERY_CANDIDATE,
        *_LABELS,
        "--set",
        "auto.methods=smuda,decision",
    ],
    "label-free": [*_domains("blobs"), *_EVERY_CANDIDATE, "--set", "auto.evidence=label-free"],
    "mixed": [*_domains("mixed"), *_EVERY_CANDIDATE, "--set", "auto.methods=", "--id-column", "id"],
    "wide": [*_domains("wide", "npz"), "--set", "auto.methods=", "--set", "auto.temperature=1e-6"],
    "regression": [*_domains("line"), *_EVERY_CANDIDATE, "--target-labels", "data/values.csv"],
    "smuda": [*_domains("blobs"), "--method", "smuda"],
    "decision": [*_domains("blobs"), "--method", "decision"],
    "cmda-ot": [*_domains("line"), "--method", "cmda-ot"],
    "bundles": [
        *("--source", "mixed_a.msda", "mixed_b.msda", "--target", "data/mixed_t.csv"),
        *("--id-column", "id", "--method", "smuda", *SMALL),
    ],
    "tuned": [
        *(*_PHOTOS, "--backbone", BACKBONE, "--method", "source-only", *SMALL),
        *("--set", "finetune.steps=2", "--set", "finetune.batch=2"),
    ],
}
BUNDLES = {
    "mixed_a": ["data/mixed_a.csv", "--id-column", "id", "--moments"],
    "mixed_b": ["data/mixed_b.csv", "--id-column", "id", "--moments"],
    "line_a": ["data/line_a.csv", "--moments"],
}


def target_of(run):
    return RUNS[run][RUNS[run].index("--target") + 1]


class Tiny(nn.Module):
    @nn.compact
    def __call__(self, x, *, train):
        return nn.relu(nn.BatchNorm(use_running_average=not train)(nn.Dense(4)(x)))
