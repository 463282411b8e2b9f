from sklearn.cluster import KMeans
from threadpoolctl import threadpool_info, threadpool_limits

from tests.fixtures import toy


def test_openmp_jobs_get_one_thread_and_the_users_setting_survives(monkeypatch):
    def threads():
        return max(p["num_threads"] for p in threadpool_info() if p["user_api"] == "openmp")

    def watched(fit):
        def run(self, *args, **options):
            seen.add((type(self), threads()))
            return fit(self, *args, **options)

        return run

    seen = set()
    monkeypatch.setattr(KMeans, "fit", watched(KMeans.fit))
    with threadpool_limits(2, user_api="openmp"):
        toy.adapt(toy.sources(1), toy.target(), "cmda-ot")
        assert threads() == 2
    assert seen == {(KMeans, 1)}
