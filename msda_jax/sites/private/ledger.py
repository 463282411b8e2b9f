"""What a site has spent. Each export of the same rows tells more, so their costs add up."""

import datetime
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
import platformdirs

from msda_jax.core.errors import readable
from msda_jax.core.fingerprints import fingerprint
from msda_jax.sites.private.noise import epsilon_of, multiplier_for
from msda_jax.sites.private.statistics import PrivateSite


class Spent(NamedTuple):
    """The guarantee of all of a source's `exports` together, and the `ledger` that lists them."""

    epsilon: float
    delta: float
    unit: str
    exports: int
    ledger: Path


def record(site: PrivateSite, file: str, keys: np.ndarray) -> Spent:
    """An earlier export counts if it has this one's name or `file`, or any of its rows' `keys`."""
    path = Path(
        os.environ.get("MSDA_LEDGER") or platformdirs.user_data_path("msda") / "ledger.jsonl"
    )
    folder = path.with_name(f"{path.name}.rows")
    keys = np.unique(keys)
    folder.mkdir(parents=True, exist_ok=True)
    entry: dict[str, Any] = {
        "source": site.name,
        "origin": f"{file}:",
        "rows": f"{fingerprint(keys)}.npy",
        "on": str(datetime.date.today()),
        **site.guarantee,
    }

    def overlaps(earlier: dict[str, Any]) -> bool:
        if earlier["source"] == site.name or earlier["origin"].startswith(entry["origin"]):
            return True
        rows = folder / earlier.get("rows", "")
        return rows.is_file() and bool(np.isin(keys, np.load(rows)).any())

    with filelock.FileLock(f"{path}.lock"), path.open("a+", encoding="utf-8") as ledger:
        ledger.seek(0)
        with readable(path):
            text = ledger.read().removeprefix("\ufeff")
            earlier_exports = list(
                filter(overlaps, map(json.loads, filter(str.strip, text.splitlines())))
            )
        np.save(fresh := folder / "fresh.npy", keys)
        fresh.replace(folder / entry["rows"])
        ledger.write("\n" * (text[-1:] not in "\n") + json.dumps(entry) + "\n")
    # Gaussian mechanisms compose to one whose precision is the sum of theirs.
    precision = sum(
        multiplier_for(e["epsilon"], e["delta"]) ** -2 for e in (*earlier_exports, entry)
    )
    unit = "group" if all(e["unit"] == "group" for e in (*earlier_exports, entry)) else "row"
    return Spent(
        epsilon_of(precision**-0.5, site.delta), site.delta, unit, len(earlier_exports) + 1, path
    )
