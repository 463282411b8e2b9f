"""Keeps scikit-learn's small jobs on one thread."""

from contextlib import AbstractContextManager
from typing import Any

from threadpoolctl import threadpool_limits


def one_thread() -> AbstractContextManager[Any]:
    """OpenMP threads spin while they wait, so on a busy machine more of them are far slower."""
    return threadpool_limits(1, user_api="openmp")
