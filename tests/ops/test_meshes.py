"""The kernels on several devices and hosts, and at sizes that are only compiled."""

import json
import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import msda_jax

SCRIPT = """
import json, sys
import jax, numpy as np, msda_jax

if sys.argv[1:]:
    jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]))
mesh = jax.make_mesh((jax.device_count() // 2, 2), ("a", "b"))
rng = np.random.default_rng(0)
x, y, a = (rng.random(size, "f") for size in ((301, 4), (2103, 4), 301))
a[::7] = 0
key = np.zeros(2, np.uint32)
kernels = {
    "divergence": lambda x, y, a, mesh: msda_jax.sinkhorn_divergence(x, y, a=a, mesh=mesh).value,
    "map": lambda x, y, a, mesh: (
        msda_jax.sinkhorn_map(x, y, a=a, mesh=mesh).points * jax.lax.stop_gradient(x)
    ).sum(),
    "sliced": lambda x, y, a, mesh: msda_jax.sliced_wasserstein(
        key, x, y, a=a, num_projections=1001, mesh=mesh
    ),
}
found = {}
for name, kernel in kernels.items():
    program = jax.jit(jax.value_and_grad(kernel), static_argnums=3)
    whole = jax.NamedSharding(jax.sharding.Mesh(mesh.devices.ravel(), "i"), jax.P())
    one = program(x, y, a, None)
    many = jax.jit(lambda x: program(x, y, a, mesh), out_shardings=whole)(x)
    gaps = [float(abs(p - q).max() / abs(p).max()) for p, q in zip(*jax.device_get((one, many)))]

    def memory(mesh, rows):
        # At this size a tile, which each device has whole, counts for little.
        big = jax.ShapeDtypeStruct((2**18, 32), "f", sharding=rows)
        usage = program.lower(big, big, None, mesh).compile().memory_analysis()
        return usage.temp_size_in_bytes + usage.argument_size_in_bytes + usage.output_size_in_bytes

    found[name] = max(gaps), memory(mesh, whole.update(spec=jax.P("i"))) / memory(None, None)
print(json.dumps(found))
"""


def started(devices, *words):
    flags = {"XLA_FLAGS": f"--xla_force_host_platform_device_count={devices}"}
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT, *words],
        env=os.environ | flags | {"JAX_PLATFORMS": "cpu"},
        stdout=subprocess.PIPE,
    )


@pytest.mark.parametrize(("hosts", "devices"), [(1, 8), (2, 1)])
def test_a_mesh_matches_one_device_and_shares_the_memory(hosts, devices):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    processes = [started(devices, *(address, str(i)) * (hosts > 1)) for i in range(hosts)]
    for process in processes:
        found = json.loads(process.communicate(timeout=600)[0].splitlines()[-1])
        for gap, share in found.values():
            assert gap < 1e-3
            assert share < min(1 / (hosts * devices) + 0.15, 1.6 / (hosts * devices))


@pytest.mark.parametrize("options", [{}, {"tau_a": 0.9}])
def test_a_hundred_thousand_points_need_little_memory(options):
    def value(x, y):
        return msda_jax.sinkhorn_divergence(x, y, **options).value

    points = jax.ShapeDtypeStruct((100_000, 64), np.float32)
    program = jax.jit(jax.grad(value, (0, 1))).lower(points, points).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2**30
