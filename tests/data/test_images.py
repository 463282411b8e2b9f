import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from msda_jax import InputError, ReadOptions
from msda_jax.data import limits
from msda_jax.data.images.sets import decode
from msda_jax.data.read import read


def encoded(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.mark.parametrize(
    ("mode", "colour", "kind", "expected"),
    [
        ("L", 90, "PNG", (90, 90, 90)),
        ("I;16", 90 * 256, "PNG", (90, 90, 90)),
        ("CMYK", (0, 255, 255, 0), "JPEG", (255, 0, 0)),
        ("RGBA", (0, 0, 0, 0), "PNG", (255, 255, 255)),
    ],
)
def test_colour_modes(mode, colour, kind, expected):
    pixels = decode(encoded(Image.new(mode, (30, 20), colour), kind), "image")
    np.testing.assert_allclose(pixels, np.broadcast_to(expected, (224, 224, 3)), atol=2)


def test_exif_rotation():
    upright, exif = Image.linear_gradient("L"), Image.Exif()
    exif[0x0112] = 6
    turned = encoded(upright.rotate(90), exif=exif)
    np.testing.assert_array_equal(decode(turned, "image"), decode(encoded(upright), "image"))


def test_a_broken_or_huge_image_is_named(monkeypatch):
    data = encoded(Image.linear_gradient("L"), "JPEG")
    with pytest.raises(InputError, match=r"cut.jpg: a broken image"):
        decode(data[:400], "cut.jpg")
    monkeypatch.setitem(limits.LIMITS, "pixels", 1000)
    with pytest.raises(InputError, match=r"big.jpg: 65,536 pixels"):
        decode(data, "big.jpg")


@pytest.mark.parametrize("inner", ["", "images/"])
def test_class_folders_in_sorted_order_without_strays(tmp_path, inner):
    names = ["train/b.JPG", "bus/z.png", "bus/a.jpeg", "bus/.DS_Store", "bus/._a.jpeg", "notes.txt"]
    touch(tmp_path, *(f"site/{inner}{name}" for name in names))
    (images,) = read(str(tmp_path / "site"), ReadOptions())
    assert [Path(path).name for path in images.paths] == ["a.jpeg", "z.png", "b.JPG"]
    assert (images.name, images.labels) == ("site", ["bus", "bus", "train"])


def test_a_flat_folder_has_no_labels(tmp_path):
    touch(tmp_path, "b.jpg", "a.jpg")
    assert read(str(tmp_path), ReadOptions())[0].labels is None


def test_a_list_from_another_machine(tmp_path):
    touch(tmp_path, "Real World/Desk Lamp/1.jpg")
    (path := tmp_path / "real.txt").write_bytes(b"/data/Real_World/Desk Lamp/1.jpg 7\r\n")
    (images,) = read(str(path), ReadOptions())
    assert (images.paths, images.labels) == ([str(tmp_path / "Real World/Desk Lamp/1.jpg")], ["7"])
    path.write_text("Real World/Desk Lamp/1.jpg 7\nReal World/Mug/1.jpg 2\n")
    with pytest.raises(InputError, match=r"line 2"):
        read(str(path), ReadOptions())


def test_real_list_files_resolve(real_data, tmp_path):
    lists = sorted(real_data.glob("layouts/lists/**/*.txt"))
    assert len(lists) > 20
    for number, path in enumerate(lists):
        entries = [line.rsplit(" ", 1) for line in path.read_text().strip().splitlines()]
        tails = [Path(*Path(name).parts[-3:]) for name, _ in entries]
        touch(root := tmp_path / str(number), *tails)
        (images,) = read(str(path), ReadOptions(image_root=str(root)))
        assert images.paths == [str(root / tail) for tail in tails]
        assert images.labels == [label for _, label in entries]
