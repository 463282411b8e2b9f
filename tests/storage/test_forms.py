import dataclasses

from msda_jax.core.fingerprints import fingerprint
from msda_jax.core.records import FORMS, stored
from msda_jax.storage import trees


def test_the_stored_names_never_change():
    released = {
        "Architecture": "features widths classes weight_norm",
        "Ensemble": "classes members weights smoother",
        "Extractor": "backbone tuned",
        "GMM": "prior mean chol",
        "Member": "source classes architecture scaler variables",
        "Neighbourhood": "scaler basis height anchors reach",
        "Scaler": "centre factor offset gain kind",
        "Schema": "width features",
        "Site": "member gmm counts error gmm_distance curves trained_as",
        "Smoother": "neighbourhood probabilities strength",
    }
    for name, fields in released.items():
        assert [f for f in FORMS[name].fields if f not in FORMS[name].added] == fields.split()


def test_a_renamed_record_keeps_its_files_and_fingerprints():
    @stored("Example", "size")
    @dataclasses.dataclass
    class Before:
        size: int

    written, digest = trees.split(Before(3)), fingerprint(Before(3))

    @stored("Example", "size", added={"unit": 2})
    @dataclasses.dataclass
    class After:
        length: int
        unit: str | None = None

    assert trees.join(written.outline, written.arrays).length == 3
    assert fingerprint(After(3)) == digest != fingerprint(After(3, "m"))
    assert [trees.split(After(3, unit)).version for unit in (None, "m")] == [1, 2]
    del FORMS["Example"]
