"""Each backbone against timm or transformers: the same features, and images a second.

Both sides decode the same files. Ours is timed as the difference between two folders' runs, which
leaves out the fixed cost of identifying the weights.
"""

import functools
import itertools
import os
import shutil
import tempfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import timm
import torch
import transformers
from PIL import Image

import msda_jax
from common import Study, parser, race

BACKBONES = ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "facebook/dinov2-small")
DEVICE, BATCH = ("cuda", 64) if jax.default_backend() == "gpu" else ("cpu", 8)


def pixels(path: Path, shorter: int) -> np.ndarray:
    image = Image.open(path).convert("RGB")
    width, height = (int(shorter * side / min(image.size)) for side in image.size)
    left, top = round((width - 224) / 2), round((height - 224) / 2)
    image = image.resize((width, height), Image.Resampling.BICUBIC)
    x = np.asarray(image, np.float32)[top : top + 224, left : left + 224] / 255
    return ((x - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype("f").transpose(2, 0, 1)


@torch.inference_mode()
def peer_features(model: torch.nn.Module, files: list[Path]) -> np.ndarray:
    rows, shorter = [], 235 if hasattr(model, "pretrained_cfg") else 256
    for start in range(0, len(files), BATCH):
        batch = np.stack([pixels(file, shorter) for file in files[start : start + BATCH]])
        out = model(torch.from_numpy(batch).to(DEVICE))
        rows.append(getattr(out, "pooler_output", out).cpu().numpy())
    return np.concatenate(rows)


def our_features(name: str, folder: Path) -> np.ndarray:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["MSDA_CACHE"] = cache
        return msda_jax.embed_images(folder, msda_jax.ReadOptions(backbone=name)).x


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("images", type=Path, help="a folder with JPEG files at any depth")
    study, rows = Study(flags), {}
    found = sorted(study.args.images.rglob("*.jpg"))[: BATCH * (2 if study.quick else 10)]
    with tempfile.TemporaryDirectory() as scratch:
        few, many = Path(scratch, "few"), Path(scratch, "many")
        for folder, (i, file) in itertools.product((few, many), enumerate(found)):
            folder.mkdir(exist_ok=True)
            if folder is many or i < BATCH:
                shutil.copy(file, folder / f"{i:04}.jpg")
        files = sorted(many.iterdir())[BATCH:]
        for name in BACKBONES:
            if name.startswith("timm/"):
                model = timm.create_model(f"hf_hub:{name}", pretrained=True, num_classes=0)
            else:
                model = transformers.AutoModel.from_pretrained(name)
            peer = functools.partial(peer_features, model.eval().to(DEVICE), files)
            short, long = (functools.partial(our_features, name, folder) for folder in (few, many))
            first, later = race([short, long, peer], 3)
            own, theirs = len(files) / (later[1] - later[0]), len(files) / later[2]
            rows[name] = {
                "largest difference": np.abs(long()[BATCH:] - peer()).max(),
                "ours, images/s": own,
                "peer, images/s": theirs,
                "ratio": own / theirs,
                "load and compile s": first[0] - later[0],
            }
    study.table(
        "embed", "Embedding in float32", pd.DataFrame(rows).T.rename_axis("backbone"), ".3g"
    )


if __name__ == "__main__":
    main()
