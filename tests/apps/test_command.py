import subprocess
import sys

import numpy as np
import pytest

import msda_jax
from tests.fixtures import toy


def test_help_does_not_import_jax():
    code = "import sys; from msda_jax.apps.cli.arguments import *; build_parser().format_help()"
    code += "; print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_adapt_predict_and_inspect(msda, tmp_path):
    run, out = tmp_path / "run", tmp_path / "new.csv"
    status, summary, progress = msda(
        "adapt", *toy.flags(tmp_path), "--method", "smuda", "--out", run
    )
    assert status == 0
    assert "without adaptation" in summary
    assert "Training sources" in progress
    rows = toy.table(run / "predictions.csv")
    assert [row["prediction"] for row in rows] == toy.target().y.tolist()

    header, first, *_ = (tmp_path / "target.csv").read_text().splitlines()
    unlabelled = [line.rpartition(",")[0] for line in (header, first)]
    for lines in ([header, first], unlabelled, unlabelled[1:]):
        (tmp_path / "one.csv").write_text("\n".join(lines))
        assert msda("predict", run, tmp_path / "one.csv", "--out", out)[0] == 0
        assert toy.table(out) == rows[:1]
    assert "adapt, gmm, train" in msda("inspect", run)[1]


def test_a_change_recomputes_only_what_depends_on_it(tmp_path):
    def computed(sources, target, **overrides):
        config = toy.config(**overrides)
        result = toy.adapt(sources, target, config=config, out=tmp_path, overwrite=True)
        return result.summary["phases"]["computed"]

    first, second = toy.sources(2)
    assert computed([first, second], toy.target()) == 6
    assert computed([first, second], toy.target(), ensemble__threshold=0.6) == 0
    assert computed([first, second], toy.target(shift=1)) == 2
    assert computed([first, toy.changed(second, x=second.x + 1)], toy.target(shift=1)) == 3
    assert computed([first], toy.target(shift=1), adapt__entropy=0.3) == 1


def test_a_foreign_folder_is_left_alone(msda, tmp_path):
    flags, before = toy.flags(tmp_path), sorted(tmp_path.iterdir())
    status, _, message = msda("adapt", *flags, "--out", tmp_path)
    assert (status, sorted(tmp_path.iterdir())) == (2, before)
    assert "not an msda run" in message


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "high"])
def test_a_bad_cell_is_named_before_any_training(msda, tmp_path, cell):
    flags, path = toy.flags(tmp_path), tmp_path / "site1.csv"
    lines = path.read_text().splitlines()
    lines[4] = f"1,2,{cell},4,5,6,cat"
    path.write_text("\n".join(lines))
    status, _, message = msda("adapt", *flags, "--out", tmp_path / "run")
    assert status == 2
    assert message.startswith(f"msda: {path}: row 5, column 'c'")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set", "adapt.stpes=3"], "adapt.steps"),
        (["--config", "fast"], "neither a config file nor a preset"),
        (["--source", "absent.csv"], "absent.csv: no such file"),
        (["--label-column", "kind"], "no label column 'kind'"),
        (["--id-column", "name"], "no column 'name'"),
        (["--drop-column", "zz"], "no column 'zz'"),
        (["--domain-column", "site"], "no column 'site'"),
    ],
)
def test_bad_flags_get_one_message(msda, tmp_path, flags, message):
    domains = toy.flags(tmp_path)[:-2]
    status, _, errors = msda("adapt", *domains, *flags, "--out", tmp_path / "run")
    assert (status, errors.count("\n")) == (2, 1)
    assert message in errors


def test_one_file_holds_every_domain_and_ids_stay_text(msda, tmp_path):
    lines = ["key,site,note,a,b,c,d,e,f,label"]
    for data in (*toy.sources(2), toy.target()):
        rows = enumerate(zip(data.x, data.y, strict=True))
        lines += [f"={i:03},{data.name},hi,{','.join(map(str, x))},{y}" for i, (x, y) in rows]
    (path := tmp_path / "all.csv").write_text("\n".join(lines))
    columns = ["--domain-column", "site", "--id-column", "key", "--drop-column", "note"]
    words = ["--source", path, "--target", "target", "--config", "quick", "--method", "smuda"]
    assert msda("adapt", *words, *columns, "--out", tmp_path / "run")[0] == 0
    assert toy.table(tmp_path / "run/predictions.csv")[7]["key"] == "'=007"
    expected = toy.adapt(toy.sources(2), toy.target()).predictions.probabilities
    np.testing.assert_array_equal(toy.probabilities(tmp_path / "run"), expected)


def test_each_source_may_have_its_own_view_of_the_target(tmp_path):
    for name, order in {"p": slice(None), "q": slice(None, None, -1)}.items():
        for other, data in {name: toy.domain(name, ord(name)), "t": toy.target()}.items():
            table = np.c_[data.x[:, order], np.arange(90) % 3]
            np.savetxt(tmp_path / f"{name}_{other}.csv", table, delimiter=",")
    sources = [tmp_path / "p_p.csv", tmp_path / "q_q.csv"]
    result = toy.adapt(sources, tmp_path / "{source}_t.csv")
    assert min(result.summary["scores"]["source_accuracy"].values()) > 0.95
    with pytest.raises(msda_jax.InputError, match="its own view"):
        result.model.predict(tmp_path / "p_t.csv")
