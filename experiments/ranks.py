"""Friedman and Nemenyi tests, through autorank."""

import warnings
from typing import Any

import autorank
import pandas as pd
from matplotlib.figure import Figure

from common import Study


def compare(scores: pd.DataFrame) -> Any:
    """Ranks the columns over the rows; rank 1 is the best."""
    with warnings.catch_warnings(action="ignore"):
        return autorank.autorank(scores.reset_index(drop=True), force_mode="nonparametric")


def report(study: Study, name: str, title: str, scores: pd.DataFrame) -> None:
    """Writes the mean ranks, the critical-difference diagram and box plots."""
    result = compare(scores)
    tests = f"Friedman p = {result.pvalue:.2g}, Nemenyi critical difference {result.cd:.2f}"
    ranks = result.rankdf[["meanrank", "median"]].astype(float).rename_axis("method")
    study.table(name, f"{title} ({tests})", ranks, ".2f")
    figure = Figure((11, 3.6), layout="constrained")
    diagram, boxes = figure.subplots(1, 2)
    with warnings.catch_warnings(action="ignore"):
        autorank.plot_stats(result, allow_insignificant=True, ax=diagram)
    scores.plot.box(ax=boxes, ylabel="accuracy, %", rot=30)
    study.figure(name, figure)
