import dataclasses

from msda_jax.core.fingerprints import fingerprint
from msda_jax.core.records import FORMS, stored
from msda_jax.storage import trees


def test_a_renamed_record_keeps_its_files_and_fingerprints():
    @stored("Example", "size")
    @dataclasses.dataclass
    class Before:
        size: int

    written, digest = trees.split(Before(3)), fingerprint(Before(3))

    @stored("Example", "size", optional="unit")
    @dataclasses.dataclass
    class After:
        length: int
        unit: str | None = None

    assert trees.join(written.outline, written.arrays).length == 3
    assert fingerprint(After(3)) == digest != fingerprint(After(3, "m"))
    del FORMS["Example"]
