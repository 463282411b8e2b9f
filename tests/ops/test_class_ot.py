import functools

import jax
import numpy as np
import ot
import pytest
import scipy.linalg

from msda_jax import class_regularized_ot, read_domain


def problem(seed, n=8, m=6):
    rng = np.random.default_rng(seed)
    cost = ot.dist(rng.normal(size=(n, 2)), rng.normal(size=(m, 2)))
    return cost / cost.mean(), np.arange(n) % 2


def newton_plan(cost, labels, epsilon, eta):
    """Minimises the L1L2 objective in float64, by damped Newton steps within the marginals."""
    n, m = cost.shape
    sums = np.vstack([np.kron(np.eye(n), np.ones(m)), np.kron(np.ones(n), np.eye(m))])
    group = (labels[:, None] * m + np.arange(m)).ravel()
    together, p = group[:, None] == group, np.full(n * m, 1 / (n * m))
    for barrier in 10.0 ** -np.arange(2, 13):
        for _ in range(40):
            norm = np.sqrt(together @ p**2)
            slope = cost.ravel() + epsilon * np.log(p) + eta * p / norm - barrier / p
            curvature = np.diag(epsilon / p + eta / norm + barrier / p**2)
            curvature -= eta * together * np.outer(p, p) / norm**3
            free = p[:, None] * scipy.linalg.null_space(sums * p)
            step = -free @ np.linalg.solve(free.T @ curvature @ free, free.T @ slope)
            p = p + step / max(1.0, 3 * np.abs(step / p).max())
    return p.reshape(n, m)


def assert_marginals(plan):
    for axis in (0, 1):
        assert np.abs(np.sum(plan, axis) - 1 / plan.shape[1 - axis]).sum() < 1e-3


def test_known_plan_and_purer_columns_as_eta_grows():
    cost, labels = (np.arange(4)[:, None] - [0.5, 2.5]) ** 2, np.array([0, 1, 0, 1])
    solve = functools.partial(class_regularized_ot, cost, labels, num_classes=2, epsilon=1.0)
    np.testing.assert_allclose(solve(eta=0.0).plan[1], [0.220, 0.030], atol=1e-3)
    purity = [float(solve(eta=eta).plan[labels == 0, 0].sum()) for eta in (0.0, 1.0, 5.0, 20.0)]
    assert np.all(np.diff(purity) > 0.005)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("ratio", [0, 1, 10, 30, 100])
def test_matches_a_tight_independent_solution(seed, ratio):
    cost, labels = problem(seed)
    solved = class_regularized_ot(
        cost, labels, num_classes=2, epsilon=0.1, eta=0.1 * ratio, tolerance=1e-5
    )
    assert solved.converged
    assert np.abs(solved.plan - newton_plan(cost, labels, 0.1, 0.1 * ratio)).sum() < 2e-3


def test_lpl1_agrees_with_pot():
    cost, labels = problem(0)
    theirs = ot.da.sinkhorn_lpl1_mm(ot.unif(8), labels, ot.unif(6), cost, 0.3, 0.1, numItermax=200)
    ours = class_regularized_ot(
        cost, labels, num_classes=2, epsilon=0.3, eta=0.1, penalty="lpl1", tolerance=1e-5
    )
    np.testing.assert_allclose(ours.plan, theirs, atol=1e-3)


@pytest.mark.parametrize("penalty", ["l1l2", "lpl1"])
@pytest.mark.parametrize("ratio", [0, 1, 10, 30])
def test_converges_with_many_classes(penalty, ratio):
    cost, labels = problem(3, 160, 128)[0], np.arange(160) % 10
    solved = class_regularized_ot(
        cost, labels, num_classes=10, epsilon=0.1, eta=0.1 * ratio, penalty=penalty
    )
    assert solved.converged
    assert_marginals(solved.plan)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e3, 1e6])
@pytest.mark.parametrize(("epsilon", "eta"), [(50.0, 5000.0), (1.0, 0.0), (0.01, 0.1)])
def test_marginals_hold_at_any_scale(scale, epsilon, eta):
    cost, labels = problem(1, 60, 50)
    solved = class_regularized_ot(scale * cost, labels, num_classes=2, epsilon=epsilon, eta=eta)
    assert_marginals(solved.plan)


@pytest.mark.parametrize("folder", ["office-caltech10-resnet50", "office-caltech10-surf"])
def test_the_papers_setting_on_raw_costs(real_data, folder):
    source, target = (
        read_domain(next((real_data / folder).glob(f"{name}*"))) for name in ("dslr", "webcam")
    )
    cost = ot.dist(source.x.astype(float), target.x.astype(float))
    labels = np.unique(source.y, return_inverse=True)[1]
    solved = class_regularized_ot(cost, labels, num_classes=10, epsilon=50, eta=5000)
    assert solved.converged
    assert_marginals(solved.plan)


def test_stopping_short_is_flagged():
    solved = class_regularized_ot(
        *problem(1, 60, 50), num_classes=2, epsilon=1e-3, eta=0.1, max_iterations=1
    )
    assert not solved.converged
    assert solved.marginal_error > 1e-3


def test_vmapped_sources_of_unequal_size():
    cost, labels = problem(2)
    mask = np.arange(8) < np.c_[[5, 8]]
    solve = functools.partial(class_regularized_ot, num_classes=2, epsilon=0.2, eta=1.0)
    lanes = jax.vmap(lambda c, a: solve(c, labels, a=a))
    plans = lanes(np.where(mask[..., None], cost, np.nan), mask).plan
    np.testing.assert_allclose(plans[0, :5], solve(cost[:5], labels[:5]).plan, atol=1e-3)
    np.testing.assert_array_equal(plans[0, 5:], 0)


def test_memory_does_not_grow_with_classes():
    def scratch_bytes(classes):
        cost, labels = np.zeros((1000, 1000), np.float32), np.zeros(1000, np.int32)
        lowered = class_regularized_ot.lower(cost, labels, num_classes=classes, epsilon=1, eta=1)
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert scratch_bytes(65) < 1.2 * scratch_bytes(2)


def test_a_strong_penalty_takes_few_rounds():
    cost, labels = problem(0, 60, 50)
    found = class_regularized_ot(cost, labels, num_classes=2, epsilon=0.1, eta=10.0, tolerance=1e-5)
    assert found.converged
    assert found.iterations < 100  # Without momentum it takes 157.
