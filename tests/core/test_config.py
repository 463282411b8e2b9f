import pytest

from msda_jax import InputError, load_config
from msda_jax.core.presets import PRESETS


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_are_locked(preset):
    with pytest.raises(AttributeError):
        load_config(preset).adapt.stpes = 3


def test_a_file_starts_from_a_preset_and_overrides_come_last(tmp_path):
    (path := tmp_path / "own.toml").write_text('preset = "quick"\n[adapt]\nsteps = 7\nbatch = 9\n')
    config = load_config(path, {"adapt.batch": "1e2", "network.widths": "8,4"})
    assert (config.source.steps, config.adapt.steps, config.adapt.batch) == (60, 7, 100)
    assert config.network.widths == (8, 4)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("adapt.stpes", "3", "Did you mean adapt.steps"),
        ("adapt.steps", "0", "above zero"),
        ("adapt.steps", "1.5", "whole number"),
        ("adapt.entropy", "nan", "a number"),
        ("adapt.discrepancy", "mmd", "swd, sinkhorn"),
        ("source.dropout", "1", "below 1"),
    ],
)
def test_bad_settings_are_named(key, value, message):
    with pytest.raises(InputError, match=message):
        load_config(None, {key: value})
