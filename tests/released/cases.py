"""The commands whose results are stored in `v1`, and the backbone that one of them needs."""

import shutil
from pathlib import Path

BACKBONE = "msda-tests/basic"
SMALL = ["--config", "quick", "--set", "network.widths=8,4"]
_TABLES = ["--source", "data/site0.csv", "data/site1.csv", "--target", "data/target.csv", *SMALL]
# asinh rounds differently on each processor, and CMDA-OT fingerprints the scaled rows.
_EXACT = ["--set", "scaling=standard"]
_PHOTOS = ["--source", "data/photos/a", "--target", "data/photos/t", "--backbone", BACKBONE]

RUNS = {
    "source-only": [*_TABLES, "--method", "source-only"],
    "smuda": [*_TABLES, "--method", "smuda"],
    "decision": [*_TABLES, "--method", "decision"],
    "cmda-ot": [*_TABLES, "--method", "cmda-ot", *_EXACT],
    "auto": [*_TABLES, "--method", "auto", *_EXACT],
    "ids": [
        *("--source", "data/all.csv", "--target", "target", "--domain-column", "site"),
        *("--id-column", "key", "--drop-column", "note", "--label-column", "animal"),
        *("--method", "smuda", *SMALL),
    ],
    "bundles": [
        *("--source", "site0.msda", "flipped.msda", "--target", "data/target.csv"),
        *("--method", "smuda", *SMALL),
    ],
    "images": [*_PHOTOS, "--method", "smuda", *SMALL],
}
UNFINISHED = [
    *("--source", "site0.msda", "--target", "data/target.csv", "--method", "smuda", *SMALL),
    *("--set", "adapt.steps=40", "--set", "compute.checkpoint_every=20"),
]
PREDICTED = {"ids": "data/all.csv:target", "images": "data/photos/t"}


def install_backbone(hub_cache):
    """Gives a tiny ResNet a hub name, so that no stored model holds a machine's path."""
    home = Path(hub_cache, "models--" + BACKBONE.replace("/", "--"))
    shutil.copytree(Path(__file__).parents[1] / "vision/recorded/basic", home / "snapshots/0")
    (home / "refs").mkdir()
    (home / "refs/main").write_text("0")
