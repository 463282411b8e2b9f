import importlib.util
import io
import sys
from unittest import mock

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from msda_jax import InputError, ReadOptions
from msda_jax.data.read import read
from msda_jax.data.tfds import _prepared_builder
from tests.fixtures import toy


class ToyDomains(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = tuple(tfds.core.BuilderConfig(name=name) for name in ("rows", "pictures"))

    def _info(self):
        rows = self.builder_config.name == "rows"
        x = tfds.features.Tensor(shape=(6,), dtype=np.float64) if rows else tfds.features.Image()
        features = {"x": x, "label": tfds.features.ClassLabel(names=toy.CLASSES)}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, manager):
        splits = {"train": toy.sources()[0], "test": toy.target()}
        return {name: self._generate_examples(data) for name, data in splits.items()}

    def _generate_examples(self, data):
        for i, (x, label) in enumerate(zip(data.x, data.y, strict=True)):
            if self.builder_config.name == "pictures":
                grey = 100 * toy.CLASSES.index(label)
                Image.new("RGB", (8, 8), (grey,) * 3).save(x := io.BytesIO(), "PNG")
                x.seek(0)
            yield i, {"x": x, "label": label}


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)


def test_rows_by_name_as_source_and_target(tmp_path):
    result = toy.adapt(["tfds:toy_domains/rows:train"], "tfds:toy_domains/rows:test")
    assert result.summary["accuracy"] > 0.95
    assert "tensorflow" not in sys.modules
    (whole,) = read(str(tmp_path / "toy_domains/rows/1.0.0"), ReadOptions())
    assert whole.x.shape == (180, 6)
    with pytest.raises(InputError, match="no split 'valid'"):
        read("tfds:toy_domains/rows:valid", ReadOptions())


def test_images_keep_their_labels():
    (images,) = read("tfds:toy_domains/pictures:test", ReadOptions())
    assert [toy.CLASSES[images.pixels(i)[0, 0, 0] // 100] for i in range(90)] == images.labels


@pytest.mark.parametrize("kind", ["parquet", "array_record"])
def test_a_slice_has_its_own_rows(tmp_path, kind):
    builder = ToyDomains(config="rows", data_dir=tmp_path, file_format=kind)
    builder.download_and_prepare()
    whole, part = (
        read(f"{builder.data_dir}:{s}", ReadOptions())[0] for s in ("train", "train[20%:50%]")
    )
    np.testing.assert_array_equal(part.x, whole.x[18:45])


def test_without_array_record_a_data_set_is_prepared_as_parquet(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    library = mock.Mock(**{"builder.return_value.is_prepared.return_value": False})

    builder = _prepared_builder(library, "tfds:set", "set")

    assert builder.download_and_prepare.call_args.kwargs["file_format"] == "parquet"
