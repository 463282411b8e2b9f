import numpy as np
import pytest

from msda_jax import fedavg
from msda_jax.ops.class_shares import even_shares
from msda_jax.ops.combine import combine_predictions


@pytest.mark.parametrize(("scores", "expected"), [((1, 3), [2.5, 3.5]), ((0, 0), [2, 3])])
def test_fedavg(scores, expected):
    np.testing.assert_allclose(fedavg([np.r_[1.0, 2], np.r_[3.0, 4]], np.array(scores)), expected)


def test_fedavg_averages_batch_norm_state():
    models = [{"batch_stats": {"mean": np.r_[m], "var": np.r_[v]}} for m, v in [(0.0, 1.0), (4, 5)]]
    mean = fedavg(models, np.array([3, 1]))["batch_stats"]
    assert (mean["mean"], mean["var"]) == (1, 2)


def test_complete_models_give_the_weighted_mean():
    p, weights = np.random.default_rng(0).dirichlet(np.ones(4), (3, 5)), np.array([0.5, 0.2, 0.3])
    mean = combine_predictions(p, np.ones((3, 4), bool), weights)
    np.testing.assert_allclose(mean, np.tensordot(weights, p, 1), atol=1e-6)


def test_a_model_of_one_class_casts_no_vote():
    p, known = np.array([[[0.6, 0.4]], [[0, 1]]]), np.array([[True, True], [False, True]])
    mean = combine_predictions(p, known, np.array([0.5, 0.5]))
    np.testing.assert_allclose(mean, [[0.6, 0.4]], atol=1e-3)


@pytest.mark.parametrize(
    ("threshold", "expected"), [(0, [0.6, 0.4, 0]), (0.7, [0.6, 0.2, 0.2]), (1, [1 / 3] * 3)]
)
def test_unsure_rows_fill_the_smallest_classes(threshold, expected):
    p = np.array([[0.9, 0.1, 0]] * 6 + [[0.3, 0.5, 0.2]] * 4)
    np.testing.assert_allclose(even_shares(p, threshold), expected, atol=1e-6)
