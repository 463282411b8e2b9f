"""The coordinates of the report's plots, which the page draws as SVG."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from msda_jax.core.arrays import group
from msda_jax.model.segments import Segment

_PALETTE = ("#4477aa", "#ee6677", "#228833", "#ccbb44", "#66ccee", "#aa3377", "#777777")
_CURVE_POINTS = 60
_MOST_STRIPS = 20
_STRIP_PIXELS = 1000


def colours(count: int) -> list[str]:
    if count <= len(_PALETTE):
        return list(_PALETTE[:count])
    return [f"hsl({137.5 * i % 360:.0f} 60% {35 + 12 * (i % 3)}%)" for i in range(count)]


def percents(values: np.ndarray) -> np.ndarray:
    """Spreads values over 3 to 97, along the first axis."""
    span = np.ptp(values, axis=0)
    return (3 + 94 * (values - values.min(axis=0)) / np.where(span > 0, span, 1)).round(1)


def loss_panels(curves: Mapping[str, Mapping[str, Sequence[float]]]) -> list[dict[str, Any]]:
    """Returns a panel for each loss term, with a line for each "source: phase" in `curves`."""
    panels: dict[str, dict[str, np.ndarray]] = {}
    for title, terms in curves.items():
        source, _, phase = title.rpartition(": ")
        for term, values in terms.items():
            few = np.array(values, float)[:: len(values) // _CURVE_POINTS + 1]
            panels.setdefault(f"{phase}: {term.replace('_', ' ')}", {})[source] = few
    sources = list(dict.fromkeys(source for lines in panels.values() for source in lines))
    colour = dict(zip(sources, colours(len(sources)), strict=True))

    def panel(title: str, lines: Mapping[str, np.ndarray]) -> dict[str, Any]:
        every = np.concatenate(list(lines.values()))
        heights = np.split(100 - percents(every), np.cumsum(list(map(len, lines.values())))[:-1])
        drawn = [
            (
                name,
                colour[name],
                " ".join(
                    f"{x:.0f},{y:.1f}"
                    for x, y in zip(np.linspace(0, 200, len(height)), height, strict=True)
                ),
            )
            for name, height in zip(lines, heights, strict=True)
        ]
        return {"title": title, "low": every.min(), "high": every.max(), "lines": drawn}

    return [panel(title, lines) for title, lines in panels.items()]


def embedding_map(z: np.ndarray, shades: Sequence[str]) -> list[tuple[float, float, str]]:
    """Places [n, d] embeddings on their two principal directions."""
    z = z.astype(float) - z.mean(axis=0)
    values, vectors = np.linalg.eigh(z @ z.T)
    flat = percents(vectors[:, -2:] * (values[-2:] > 1e-9 * values[-1]))
    return [(x, y, shade) for (y, x), shade in zip(flat.tolist(), shades, strict=True)]


def timelines(segments: Sequence[Segment], colour: Mapping[str, str]) -> list[dict[str, Any]]:
    """Returns a strip for each of the first files, with its segments in pixels."""
    strips = []
    for rows in group([segment.file for segment in segments])[:_MOST_STRIPS]:
        parts = [segments[i] for i in rows]
        start = min(part.start for part in parts)
        end = max(part.end for part in parts)
        # Past a screen's worth of pixels, each shows the segment that lies there.
        edges = np.array([[part.start, part.end] for part in parts])
        pixels = ((edges - start) / (end - start) * _STRIP_PIXELS).round().astype(int).tolist()
        bars = [
            (left, right - left, colour[part.prediction], part)
            for (left, right), part in zip(pixels, parts, strict=True)
            if right > left
        ]
        strips.append(
            {"file": os.path.basename(parts[0].file), "start": start, "end": end, "bars": bars}
        )
    return strips


def history_panels(history: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Returns line plots over a run's batches. A batch that lacks a figure is skipped."""
    estimates = [batch["estimate"] or {} for batch in history]
    sources = dict.fromkeys(name for batch in history for name in batch["weights"])
    series: dict[str, dict[str, list[Any]]] = {
        "The estimate": {key: [e.get(key) for e in estimates] for key in ("value", "low", "high")},
        "Shares of the rows": {
            "changed": [batch["changed"] for batch in history],
            "unknown": [batch["unknown_share"] for batch in history],
        },
        "Source weights": {
            name: [batch["weights"].get(name) for batch in history] for name in sources
        },
    }
    across = np.linspace(6, 194, len(history))
    panels = []
    for title, lines in series.items():
        if not (known := [v for values in lines.values() for v in values if v is not None]):
            continue
        top = max(known) or 1
        drawn = [
            (
                name,
                colour,
                [
                    (round(x), round(95 - 90 * v / top, 1))
                    for x, v in zip(across, values, strict=True)
                    if v is not None
                ],
            )
            for (name, values), colour in zip(lines.items(), colours(len(lines)), strict=True)
        ]
        panels.append({"title": title, "top": top, "lines": [line for line in drawn if line[2]]})
    return panels
