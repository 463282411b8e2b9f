"""Faults that gave a wrong result with no warning."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import msda_jax
from msda_jax.data.images.sets import decode
from msda_jax.model.ensemble import networks_in
from tests import toy
from tests.vision import record

RAMP = np.tile(np.linspace(0, 1, 256), (256, 1))


def encoded(pixels, kind):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.mark.parametrize(
    ("pixels", "kind"),
    [
        (RAMP.astype("f"), "TIFF"),
        ((RAMP * 4095).astype("u2"), "PNG"),
        ((RAMP * 4000 - 1000).astype("i4"), "TIFF"),
        ((RAMP * 65535).astype("u2"), "PNG"),
    ],
)
def test_a_deep_image_keeps_its_contrast(pixels, kind):
    expected = decode(encoded((RAMP * 255).round().astype("B"), "PNG"), "")
    np.testing.assert_allclose(decode(encoded(pixels, kind), "").astype(int), expected, atol=1)


@pytest.mark.parametrize("form", ["rows", "bundles"])
def test_a_source_with_random_labels_is_named_and_auto_drops_it(form, tmp_path):
    good, other = toy.sources(2, classes=toy.CLASSES[:2])
    sources = [good, toy.changed(other, y=np.random.default_rng(0).permutation(other.y))]
    if form == "bundles":
        for source in sources:
            msda_jax.export(source, tmp_path / f"{source.name}.msda", config="quick")
        sources = sorted(tmp_path.iterdir())
    for method in ("smuda", "auto"):
        summary = toy.adapt(sources, toy.target(classes=toy.CLASSES[:2]), method).summary
        assert [w.split()[0] for w in summary["warnings"] if "held-out" in w] == ["site1"]
    assert summary["weights"]["site1"] == 0


def test_a_sweeps_target_is_not_seen_through_a_backbone_tuned_on_its_labels(tmp_path):
    photos = Path(
        shutil.copytree(Path(__file__).parent / "released/v1/data/photos", tmp_path / "p")
    )

    seen = []
    watch = msda_jax.Method(
        "watch",
        lambda problems, workspace: (
            seen.extend(problems) or msda_jax.get_method("source-only")(problems, workspace)
        ),
    )

    def views():
        msda_jax.sweep(
            [photos / "a", photos / "t"],
            methods=[watch],
            config=toy.config(finetune__steps=3, finetune__batch=4, finetune__learning_rate=0.01),
            options=msda_jax.ReadOptions(backbone=str(record.FOLDER / "basic")),
        )
        target = next(problem.target for problem in seen[::-1] if problem.target.name == "a")
        return np.sort(np.stack([target.x, *target.views.values()]), axis=1)

    before = views()
    (photos / "a/class0/0.png").rename(photos / "a/class1/0.png")
    (photos / "a/class1/1.png").rename(photos / "a/class0/1.png")
    np.testing.assert_allclose(views(), before, atol=1e-6)


def test_every_member_has_its_own_embeddings():
    config = toy.config(auto__evidence="label-free", auto__temperature=10)
    # Only a target that needs adapting gets a blend of several networks for each source.
    target = toy.changed(toy.target(), x=toy.target().x + np.resize([4, -4], 6))
    model = toy.adapt(toy.sources(2), target, "auto", config=config).model
    found = model.embeddings(target)
    assert len(found) == len(networks_in(model.predictor)) > 4
    assert {"site0", "site1"} <= set(found)
