import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from msda_jax import InputError, MSDAClassifier, MSDARegressor
from tests.fixtures import toy

DOMAINS = [*toy.sources(2), toy.target()]
X = np.vstack([data.x for data in DOMAINS])
Y = np.concatenate([np.resize([10, 2, -1], len(data.x)) for data in DOMAINS])
IDS = np.repeat([1, 2, -1], [len(data.x) for data in DOMAINS])


def estimator():
    return MSDAClassifier("smuda", "quick")


def test_skadas_convention_with_masked_target_labels():
    fitted = clone(estimator()).fit(X, np.where(IDS < 0, -1, Y), sample_domain=IDS)
    assert fitted.classes_.tolist() == [-1, 2, 10]
    np.testing.assert_array_equal(fitted.predict(X[IDS < 0]), Y[IDS < 0])
    np.testing.assert_array_equal(
        fitted.classes_[fitted.predict_proba(X).argmax(1)], fitted.predict(X)
    )


@pytest.mark.parametrize(("routing", "prefix"), [(False, "msdaclassifier__"), (True, "")])
def test_in_a_pipeline(routing, prefix):
    with sklearn.config_context(enable_metadata_routing=routing):
        pipeline = make_pipeline(StandardScaler(), estimator())
        pipeline.fit(X, Y, **{f"{prefix}sample_domain": IDS})
        np.testing.assert_array_equal(pipeline.predict(X[IDS < 0]), Y[IDS < 0])


def test_named_data_frames_save_and_load(tmp_path):
    frames = {d.name: (pd.DataFrame(d.x, columns=d.features), pd.Series(d.y)) for d in DOMAINS}
    target, labels = frames.pop("target")
    estimator().fit(frames, target=target).save(tmp_path / "model.msda")
    loaded = MSDAClassifier.load(tmp_path / "model.msda")
    assert list(loaded.weights_) == ["site0", "site1"]
    assert loaded.predict(target.iloc[:, ::-1]).tolist() == labels.tolist()


def test_no_target_is_an_error():
    with pytest.raises(InputError, match="No target"):
        estimator().fit(X, Y, sample_domain=np.abs(IDS))


@sklearn.config_context(enable_metadata_routing=False)  # Importing SKADA switches it on.
def test_a_target_that_skipped_the_pipelines_scaler_is_refused():
    pipeline = make_pipeline(StandardScaler(), estimator())
    with pytest.raises(InputError, match="skipped the scaler"):
        pipeline.fit(1000 * X[IDS > 0], Y[IDS > 0], msdaclassifier__target=1000 * X[IDS < 0])


def test_in_skadas_pipeline_and_scorers():
    with sklearn.config_context(enable_metadata_routing=True):
        import skada.metrics  # It switches routing on for good, outside such a context.

        pipeline = skada.make_da_pipeline(StandardScaler(), estimator())
        pipeline.fit(X, Y.copy(), sample_domain=IDS)
        assert pipeline.score(X[IDS < 0], Y[IDS < 0], sample_domain=IDS[IDS < 0]) == 1
        assert -0.6 < skada.metrics.PredictionEntropyScorer()(pipeline, X, Y, sample_domain=IDS) < 0
        scorer = skada.metrics.SupervisedScorer()
        assert scorer(pipeline, X, Y, sample_domain=IDS, target_labels=Y) == 1


def test_sparse_matrices():
    fitted = estimator().fit(scipy.sparse.csr_matrix(X), Y, sample_domain=IDS)
    np.testing.assert_array_equal(fitted.predict(scipy.sparse.csr_array(X[IDS < 0])), Y[IDS < 0])


def test_a_refit_on_an_array_drops_the_old_names():
    own = MSDAClassifier(overrides={"auto.methods": ()})
    assert list(own.fit(pd.DataFrame(X, columns=toy.FEATURES), Y, IDS).feature_names_in_) == list(
        "abcdef"
    )
    assert not hasattr(own.fit(X, Y, IDS), "feature_names_in_")


EXEMPT = {
    "check_n_features_in_after_fitting": "It is refused, in words that name the columns.",
    "check_estimators_empty_data_messages": "It is refused, in our own words.",
    "check_fit2d_1sample": "It is refused, in our own words.",
    "check_fit2d_predict1d": "A flat array is one row, which is how a single case is predicted.",
    "check_supervised_y_2d": "A column of labels is taken with no warning.",
    "check_sample_weight_equivalence_on_dense_data": "Forests and folds draw rows at random.",
    "check_sample_weight_equivalence_on_sparse_data": "Forests and folds draw rows at random.",
    "check_classifiers_regression_target": "Any number may name a class.",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [MSDAClassifier, MSDARegressor])
@sklearn.config_context(enable_metadata_routing=False)
def test_scikit_learns_own_checks(kind):
    own = kind(overrides={"auto.methods": (), "auto.trees": 6})
    tags = own.__sklearn_tags__().input_tags

    found = check_estimator(own, expected_failed_checks=EXEMPT, on_fail=None)

    assert {r["check_name"]: r["exception"] for r in found if r["status"] == "failed"} == {}
    assert (tags.allow_nan, tags.sparse, tags.string) == (True, True, True)
