"""Features of recordings. A new person or speaker is a large shift."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import dct
from scipy.io import wavfile

_WINDOW = 128
_BANDS = (1, 3, 6, 12, 24)  # Their lowest frequencies, in cycles a window.
_FRAME, _HOP = 256, 80
_FILTERS, _COEFFICIENTS, _SLICES = 26, 13, 8


def motion_features(person: Path) -> pd.DataFrame:
    """Returns a row for each window that lies within one activity."""
    samples = pd.concat(map(pd.read_csv, sorted(person.iterdir())))
    labels = sliding_window_view(samples.pop("label").fillna("").to_numpy(str), _WINDOW)[::_WINDOW]
    channels = samples.drop(columns="time").to_numpy()
    windows = sliding_window_view(channels, _WINDOW, axis=0)[::_WINDOW]
    powers = np.add.reduceat(abs(np.fft.rfft(windows)) ** 2, _BANDS, axis=2)
    features = [
        windows.mean(axis=2),
        windows.std(axis=2),
        *np.quantile(windows, [0.1, 0.5, 0.9], axis=2),
        np.log(powers + 1e-6).reshape(len(windows), -1),
    ]
    pure = (labels == labels[:, :1]).all(axis=1) & (labels[:, 0] != "")
    return pd.DataFrame(np.hstack(features)[pure]).assign(label=labels[pure, 0])


def speech_features(speaker: Path) -> pd.DataFrame:
    """Returns a row for each clip: its cepstra, averaged over equal slices of time."""
    clips = sorted(speaker.glob("*/*.wav"))
    features = [_cepstra(*wavfile.read(clip)) for clip in clips]
    return pd.DataFrame(features).assign(label=[clip.parent.name for clip in clips])


def _cepstra(rate: int, samples: np.ndarray) -> np.ndarray:
    frames = sliding_window_view(samples.astype(float), _FRAME)[::_HOP]
    power = abs(np.fft.rfft(frames * np.hanning(_FRAME))) ** 2
    loud = np.flatnonzero(power.sum(axis=1) > power.sum(axis=1).max() / 1000)
    mel = np.log1p(np.fft.rfftfreq(_FRAME, 1 / rate) / 700)
    edges = np.linspace(0, mel[-1], _FILTERS + 2)
    filters = np.maximum(1 - abs(mel[:, None] - edges[1:-1]) / edges[1], 0)
    cepstra = dct(np.log(power[loud[0] : loud[-1] + 1] @ filters + 1e-6))[:, :_COEFFICIENTS]
    return np.concatenate([part.mean(axis=0) for part in np.array_split(cepstra, _SLICES)])
