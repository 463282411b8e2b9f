import shutil

import numpy as np
import pytest

import msda_jax
from msda_jax.storage import container
from tests.fixtures import toy


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "site0.msda"
    msda_jax.export(toy.sources()[0], path, config="quick")
    return path


def test_sites_export_and_a_new_process_adapts_without_their_rows(msda, tmp_path):
    bundles = []
    for source in toy.sources():
        bundles.append(tmp_path / f"{source.name}.msda")
        data = toy.write(tmp_path / "private", source)
        assert msda("export", data, "--config", "quick", "--out", bundles[-1])[0] == 0
    shutil.rmtree(tmp_path / "private")
    words = ["--source", *bundles, "--target", toy.write(tmp_path, toy.target())]
    toy.finish(
        toy.start(
            "adapt", *words, "--config", "quick", "--method", "smuda", "--out", tmp_path / "run"
        )
    )
    direct = toy.adapt(bundles, toy.target())
    assert direct.summary["accuracy"] == toy.adapt(toy.sources(), toy.target()).summary["accuracy"]
    np.testing.assert_array_equal(
        toy.probabilities(tmp_path / "run"), direct.predictions.probabilities
    )

    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert direct.unadapted.ensemble.members[0].scaler.factor.tobytes() in stored
    for source, member in zip(toy.sources(), direct.unadapted.ensemble.members, strict=True):
        for row in (*source.x, *member.scaler(source.x)):
            assert not any(row.astype(t).tobytes() in stored for t in ("f2", "f4", "f8"))
            assert ",".join(map(str, row)).encode() not in stored
    assert not any(b"\x80\x04\x95" in path.read_bytes()[:3] for path in bundles)


def test_bundles_mix_with_raw_sources_of_other_classes_shapes_and_column_orders(tmp_path):
    narrow = toy.domain("narrow", 5, classes=("owl", "dog"))
    flipped = toy.changed(narrow, x=narrow.x[:, ::-1], features=narrow.features[::-1])
    msda_jax.export(flipped, tmp_path / "narrow.msda", config=toy.config(network__widths=(12,)))
    result = toy.adapt([tmp_path / "narrow.msda", *toy.sources(2)], toy.target())
    assert result.summary["accuracy"] > 0.95
    assert result.summary["scores"]["source_accuracy"]["narrow"] > 0.6


def test_adding_and_removing_a_source_leaves_the_others_alone(tmp_path):
    def files():
        return {p: p.stat().st_mtime_ns for p in tmp_path.glob("checkpoints/*/**/*") if p.is_file()}

    sources = toy.sources(8)
    toy.adapt(sources[:3] + sources[4:], toy.target(), out=tmp_path)
    before = files()
    grown = toy.adapt(sources, toy.target(), out=tmp_path)
    assert grown.summary["phases"] == {"computed": 3, "reused": 21}
    assert before.items() < files().items()
    fresh = toy.adapt(sources, toy.target())
    np.testing.assert_array_equal(grown.predictions.probabilities, fresh.predictions.probabilities)

    assert toy.adapt(sources[1:], toy.target(), out=tmp_path).summary["phases"]["computed"] == 0
    assert not [
        p
        for p in tmp_path.rglob("*")
        if "site0" in p.name or (p.is_file() and b"site0" in p.read_bytes())
    ]


def test_a_small_class_is_refused_dropped_or_kept(msda, tmp_path):
    (source,) = toy.sources(1)
    data = toy.write(tmp_path, toy.changed(source, y=["rare", *source.y[1:]]))
    words = ["export", data, "--config", "quick", "--out", out := tmp_path / "site.msda"]
    status, _, message = msda(*words)
    assert (status, out.exists()) == (2, False)
    assert "'rare' (1 row)" in message
    for policy in ("drop", "keep"):
        assert msda(*words, "--small-classes", policy)[0] == 0
        assert ("rare" in msda("inspect", out)[1]) == (policy == "keep")


def test_inspect_lists_the_contents(msda, bundle):
    listing = msda("inspect", bundle)[1]
    assert all(part in listing for part in ("gmm.chol", "[3, 16, 16]", "scaler.centre", '"f"'))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-100], "truncated"),
        (lambda data: b"", "truncated"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "altered"),
        (lambda data: data.replace(b"cat", b"cow"), "altered"),
        (lambda data: data.replace(b'version\\": 4', b'version\\": 9'), "newer"),
    ],
)
def test_a_damaged_bundle_is_named(bundle, tmp_path, damage, message):
    (path := tmp_path / "bad.msda").write_bytes(damage(bundle.read_bytes()))
    with pytest.raises(msda_jax.InputError, match=f"bad.msda.*{message}"):
        toy.adapt([path], toy.target())


def test_an_oversized_bundle_is_refused(bundle, monkeypatch):
    monkeypatch.setitem(container.MAX_BYTES, "bundle", 1000)
    with pytest.raises(msda_jax.InputError, match="too large"):
        toy.adapt([bundle], toy.target())


def test_cmda_ot_says_that_it_needs_rows(bundle):
    with pytest.raises(msda_jax.InputError, match="needs source rows"):
        toy.adapt([bundle], toy.target(), "cmda-ot")
