import numpy as np
import pytest
import scipy.io
from sklearn.datasets import dump_svmlight_file

from msda_jax import InputError, read_domain
from tests.fixtures import toy

X, Y = toy.target().x, np.arange(90) % 3 + 1

WRITERS = {
    "plain.npz": lambda path: np.savez(path, x=X, y=Y),
    "last_column.npy": lambda path: np.save(path, np.c_[X, Y]),
    "office.mat": lambda path: scipy.io.savemat(path, {"fts": X, "labels": Y[:, None]}),
    "decaf.mat": lambda path: scipy.io.savemat(path, {"feas": X, "label": Y[None]}),
    "vlcs.mat": lambda path: scipy.io.savemat(path, {"data": np.c_[X, Y]}),
    "noft.mat": lambda path: scipy.io.savemat(
        path, {"resnet50_features": X[..., None, None], "labels": Y[None]}
    ),
    "batch1.dat": lambda path: dump_svmlight_file(X, Y, str(path), zero_based=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_layouts(tmp_path, name):
    WRITERS[name](tmp_path / name)
    found = read_domain(tmp_path / name)
    np.testing.assert_allclose(found.x, X)
    assert found.y.tolist() == Y.astype(str).tolist()


def test_an_svmlight_file_may_stop_short_of_the_true_width(tmp_path):
    for name, width in {"full.svm": 6, "short.svm": 5}.items():
        dump_svmlight_file(X[:, :width], Y, str(tmp_path / name), zero_based=False)
    result = toy.adapt([tmp_path / "full.svm", tmp_path / "short.svm"], tmp_path / "short.svm")
    assert result.summary["accuracy"] > 0.95


def test_pickled_arrays_are_refused(tmp_path):
    np.savez(tmp_path / "site.npz", x=X, y=Y.astype(object))
    with pytest.raises(InputError, match="pickle"):
        read_domain(tmp_path / "site.npz")


def test_an_oversized_array_is_refused_from_its_header(tmp_path):
    np.lib.format.open_memmap(tmp_path / "huge.npy", "w+", np.uint8, (2_000_001, 2))
    with pytest.raises(InputError, match="2,000,001 rows is over the limit"):
        read_domain(tmp_path / "huge.npy")


def test_real_matlab_files(real_data):
    found = [read_domain(path) for path in sorted(real_data.glob("layouts/mat/*.mat"))]
    assert [data.x.shape for data in found] == [(157, 4096), (157, 4096), (157, 800)]
    assert all(set(data.y) == set(map(str, range(1, 11))) for data in found)


def test_svmlight_files_that_count_from_0_and_from_1_are_told_apart(tmp_path):
    paths = [tmp_path / f"from{first}.svm" for first in (0, 1)]
    for first, path in enumerate(paths):
        dump_svmlight_file(X, Y, str(path), zero_based=not first)
    for sources, target in [(paths[:1], paths[1]), (paths[1:], paths[0]), (paths, paths[0])]:
        with pytest.raises(InputError, match="counts its columns from"):
            toy.adapt(sources, target)
