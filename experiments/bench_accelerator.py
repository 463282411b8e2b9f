"""The step, transport and SWD against their peers on the default device, as one table.

It needs `pip install ".[peers]"` with JAX and PyTorch built for the device. On a TPU the peers,
other than ott-jax, run on the host's processor.
"""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd

from common import Study, parser

# Each script's table, and how to read the peer's time over ours from it.
PARTS = {
    "step": (
        "Adaptation step",
        "PyTorch's fastest",
        lambda t: t.ms.filter(like="PyTorch").min() / t.ms["ours, float32"],
    ),
    "transport": ("Class-regularised transport", "POT's faster precision", lambda t: t.ratio.min()),
    "sliced": ("SWD with gradient", "ott-jax", lambda t: t.ratio.min()),
}


def main() -> None:
    flags, rows = parser(__doc__), {}
    args = flags.parse_args()
    # JAX would otherwise take most of the device's memory, and leave PyTorch none.
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    for name, (work, peer, ratio) in PARTS.items():
        script, out = Path(__file__).with_name(f"bench_{name}.py"), args.out / name
        subprocess.run(
            [sys.executable, script, *sys.argv[1:], "--out", out], env=environment, check=True
        )
        rows[work] = {
            "peer": peer,
            "least ratio": ratio(pd.read_csv(out / f"{name}.csv", index_col=0)),
        }
    Study(flags).table(
        "accelerator", "The peer's time over ours", pd.DataFrame(rows).T.rename_axis("work"), ".3g"
    )


if __name__ == "__main__":
    main()
