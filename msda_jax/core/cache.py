"""Where things that can be recomputed are kept between runs."""

import os
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("MSDA_CACHE") or platformdirs.user_cache_dir("msda")) / name
