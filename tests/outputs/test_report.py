import re

import numpy as np
import pytest

import msda_jax
from tests.fixtures import toy

MARKUP = "<script>$\\x$</script>"


@pytest.mark.parametrize("labelled", [True, False])
def test_the_report_is_offline_and_users_text_stays_text(tmp_path, labelled):
    def marked(data):
        return toy.changed(data, name=data.name + MARKUP, y=[label + MARKUP for label in data.y])

    target = marked(toy.target())
    ids = {MARKUP: np.array([MARKUP] * 90)}
    target = msda_jax.Domain(target.name, target.x, target.y if labelled else None, ids=ids)
    toy.adapt(list(map(marked, toy.sources())), target, "auto", out=tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "cat&lt;script&gt;" in page
    assert not re.findall(r"src=|href=|url\(", page)
    assert all(part in page for part in ("Source weights", "lowest confidence", "adapt.entropy"))
    first_screen = page.partition("The rehearsal")[0]
    assert all(part in first_screen for part in ("How good", "Did adapting help", "What to do"))
    assert ("Confusion matrix" in page) == labelled
