"""What a site has spent. Each export of the same rows tells more, so their costs add up."""

import datetime
import json
import os
from pathlib import Path
from typing import NamedTuple

import filelock
import platformdirs

from msda_jax.core.errors import readable
from msda_jax.sites.private.noise import epsilon_of, multiplier_for
from msda_jax.sites.private.statistics import PrivateSite


class Spent(NamedTuple):
    """The guarantee of all of a source's `exports` together, and the `ledger` that lists them."""

    epsilon: float
    delta: float
    unit: str
    exports: int
    ledger: Path


def record(site: PrivateSite, origin: str) -> Spent:
    """Exports are of one source if they share its name or its file."""
    path = Path(
        os.environ.get("MSDA_LEDGER") or platformdirs.user_data_path("msda") / "ledger.jsonl"
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    entry = {
        "source": site.name,
        "origin": origin,
        "on": str(datetime.date.today()),
        **site.guarantee,
    }
    with filelock.FileLock(f"{path}.lock"), path.open("a+", encoding="utf-8") as file:
        file.seek(0)
        with readable(path):
            own = [
                e
                for e in map(json.loads, file)
                if e["source"] == site.name or e["origin"] == origin
            ]
        file.write(json.dumps(entry) + "\n")
    # Gaussian mechanisms compose to one whose precision is the sum of theirs.
    precision = sum(multiplier_for(e["epsilon"], e["delta"]) ** -2 for e in (*own, entry))
    unit = "group" if all(e["unit"] == "group" for e in (*own, entry)) else "row"
    return Spent(epsilon_of(precision**-0.5, site.delta), site.delta, unit, len(own) + 1, path)
