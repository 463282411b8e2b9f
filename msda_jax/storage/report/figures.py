"""The report's plots, as data URIs."""

import base64
import io
import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from msda_jax.core.threads import one_thread

_MOST_NAMED = 12


def class_colours(count: int) -> np.ndarray:
    if count <= 20:
        return colormaps["tab10" if count <= 10 else "tab20"](np.arange(count))
    return colormaps["turbo"](np.arange(count) * 0.618 % 1)


def loss_curves(curves: Mapping[str, Mapping[str, Sequence[float]]]) -> str:
    """Draws a panel for each loss term, with a line for each "source: phase" in `curves`."""
    panels: dict[str, dict[str, Sequence[float]]] = {}
    for title, terms in curves.items():
        source, _, phase = title.rpartition(": ")
        for term, values in terms.items():
            panels.setdefault(f"{phase}: {term.replace('_', ' ')}", {})[source] = values
    sources = list(dict.fromkeys(source for lines in panels.values() for source in lines))
    rows = math.ceil(len(panels) / 3)
    figure = Figure((10, 2.4 * rows + 0.5), layout="constrained")
    drawn = {}
    for place, (title, lines) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, min(3, len(panels)), place)
        for source, values in lines.items():
            done, colour = np.linspace(0, 100, len(values)), f"C{sources.index(source)}"
            (drawn[source],) = axes.plot(done, values, color=colour, linewidth=1)
        axes.set_title(title, fontsize=10)
        axes.set_xlabel("% of steps")
        axes.spines[["top", "right"]].set_visible(False)
    if len(drawn) <= _MOST_NAMED:
        legend = figure.legend(drawn.values(), drawn, loc="outside upper center", ncols=6)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return _uri(figure)


def embedding_map(z: np.ndarray, colours: np.ndarray) -> str:
    """Draws [n, d] embeddings in two dimensions."""
    z = z + 1e-6 * np.random.default_rng(0).normal(size=z.shape)  # t-SNE fails on equal rows.
    start = 1e-4 * np.random.default_rng(0).normal(size=(len(z), 2))
    tsne = TSNE(perplexity=min(30, len(z) / 3), init=start, max_iter=350, random_state=0)
    figure = Figure((4.8, 3.6))
    axes = figure.add_axes((0, 0, 1, 1))
    with one_thread():
        across, up = tsne.fit_transform(z).T
    axes.scatter(across, up, c=colours, s=16, linewidths=0)
    axes.set_axis_off()
    return _uri(figure)


def _uri(figure: Figure) -> str:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=130)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
