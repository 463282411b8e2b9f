"""The commands whose results are stored in `v3`."""

from tests.released.cases_v2 import _EVERY_CANDIDATE, _LABELS, SMALL, _domains

_PRIVATE = ["--epsilon", "8", "--schema", "schema.json"]
SITES = [
    ["schema", "data/blobs_t.csv", "--classes", "cat", "dog", "owl", "--out", "schema.json"],
    ["export", "data/blobs_a.csv", *_PRIVATE, "--out", "private.msda"],
    ["export", "data/blobs_b.csv", "--moments", *SMALL, "--out", "moments.msda"],
]
RUNS = {
    "auto": [*_domains("blobs"), *_EVERY_CANDIDATE, *_LABELS, "--set", "auto.methods=decision"],
    "decisions": [
        *(*_domains("ward"), "--set", "auto.methods="),
        *("--group-column", "patient", "--recall", "0.8", "--prevalence", "0.3"),
    ],
    "regression": [*_domains("line"), *_EVERY_CANDIDATE, "--set", "auto.methods="],
    "smuda": [*_domains("blobs"), "--method", "smuda"],
    "cmda-ot": [*_domains("blobs"), "--method", "cmda-ot"],
    "pictures": [
        *("--source", "data/bars_a.npz", "--target", "data/bars_t.npz"),
        *("--method", "source-only", *SMALL),
    ],
    "bundles": ["--source", "private.msda", "moments.msda", "--target", "data/blobs_t.csv", *SMALL],
}
SWEEP = ["sweep", *_domains("blobs"), "--method", "source-only", "--seeds", "0-1", "--out", "sweep"]


def target_of(run):
    return RUNS[run][RUNS[run].index("--target") + 1]
