"""One SMUDA adaptation step with the paper's encoder, against PyTorch.

Ours is timed through `adapt`, as the difference between a long run and a short one.
"""

import functools
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import torch

import msda_jax
from common import Study, parser, race

SIZES, CLASSES, BATCH, PROJECTIONS, ROWS = (2048, 1024, 1024, 256, 256), 31, 465, 200, 1024


def torch_steps(sources: int, steps: int, graphed: bool) -> Callable[[], None]:
    """Builds the same work in PyTorch: data on the device, fused Adam and no sync in a step."""
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    torch.backends.cuda.matmul.allow_tf32 = True  # As ours, in tensorfloat32.
    x = torch.randn(ROWS, SIZES[0], device=device)
    samples = torch.randn(CLASSES * 2000, SIZES[-1], device=device)

    def one_source() -> Callable[[], None]:
        nn = torch.nn
        layers = [
            layer
            for before, after in itertools.pairwise(SIZES)
            for layer in (nn.Linear(before, after, bias=False), nn.BatchNorm1d(after), nn.ELU())
        ]
        encoder = nn.Sequential(*layers).to(device)
        head = nn.Linear(SIZES[-1], CLASSES).to(device).requires_grad_(False)
        adam = torch.optim.Adam(encoder.parameters(), 3e-6, fused=True, capturable=graphed)

        def step() -> None:
            z = encoder(x[torch.randint(ROWS, (BATCH,), device=device)])
            goal = samples[torch.randint(len(samples), (BATCH,), device=device)]
            directions = nn.functional.normalize(torch.randn(PROJECTIONS, SIZES[-1], device=device))
            gap = (directions @ z.T).sort().values - (directions @ goal.T).sort().values
            log_p = head(z).log_softmax(1)
            loss = gap.square().mean() - 0.02 * (log_p.exp() * log_p).sum(1).mean()
            adam.zero_grad()
            loss.backward()
            adam.step()

        return captured(step) if graphed else step

    each = [one_source() for _ in range(sources)]

    def run() -> None:
        for step, _ in itertools.product(each, range(steps)):
            step()
        if device == "cuda":
            torch.cuda.synchronize()

    return run


def captured(step: Callable[[], None]) -> Callable[[], None]:
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    # The graph uses the memory of the tensors that `step` holds.
    return lambda keep_alive=step: graph.replay()


def floor_ms(terabytes: float, teraflops: float) -> float:
    """Adam reads weights, gradients and two moments and writes all four; matmuls run at peak."""
    weights = int(np.dot(SIZES[:-1], SIZES[1:]))
    flops = 2 * BATCH * (3 * weights - SIZES[0] * SIZES[1])
    return 1e3 * (8 * 4 * weights / terabytes + flops / teraflops) / 1e12


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--lanes", type=int, default=3, help="sources at once (default: 3)")
    flags.add_argument(
        "--peak", nargs=2, type=float, metavar=("TB/S", "TFLOP/S"), help="adds the floor"
    )
    study, rng = Study(flags), np.random.default_rng(0)
    lanes, gpu = study.args.lanes, jax.default_backend() == "gpu"
    steps = 1000 if gpu else 4 if study.quick else 40
    data = msda_jax.Domain("data", rng.normal(size=(ROWS, SIZES[0])), np.arange(ROWS) % CLASSES)
    with tempfile.TemporaryDirectory() as folder:
        bundles = [Path(folder, f"source{i}.msda") for i in range(lanes)]
        untrained = msda_jax.load_config("smuda-paper", {"source.steps": 1})
        msda_jax.export(data, bundles[0], config=untrained)
        for copy in bundles[1:]:
            copy.write_bytes(bundles[0].read_bytes())

        def ours(matmul: str, count: int) -> None:
            changes = {"adapt.steps": count, "compute.matmul": matmul}
            config = msda_jax.load_config("smuda-paper", changes)
            msda_jax.adapt(bundles, data.x, method="smuda", config=config)

        kinds = ("tensorfloat32", "bfloat16")
        peers = {"PyTorch eager": False} | ({"PyTorch, CUDA graph": True} if gpu else {})
        entries = [functools.partial(ours, kind, n) for kind in kinds for n in (1, 1 + steps)]
        entries += [torch_steps(lanes, steps, graphed) for graphed in peers.values()]
        first, later = race(entries, 1 if study.quick else 3)
    per_step = 1e3 / (lanes * steps)
    rows = {
        f"ours, {kind}": {
            "ms": per_step * (later[2 * i + 1] - later[2 * i]),
            "compile s": first[2 * i] - later[2 * i],
        }
        for i, kind in enumerate(kinds)
    }
    rows |= {name: {"ms": per_step * t} for name, t in zip(peers, later[4:], strict=True)}
    rows |= {"floor": {"ms": floor_ms(*study.args.peak)}} if study.args.peak else {}
    table = pd.DataFrame(rows).T.rename_axis("implementation")
    table["speed against eager"] = table.ms["PyTorch eager"] / table.ms
    study.table("step", f"Time a source and step, {lanes} sources, batch {BATCH}", table, ".3g")


if __name__ == "__main__":
    main()
