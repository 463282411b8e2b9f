"""Inputs and runs at a URL."""

import functools
import http.server
import threading

import fsspec
import numpy as np
import pytest

import msda_jax
from tests.fixtures.cases import run, three, ward


@pytest.mark.parametrize("place", ["memory://b/run[a]", "memory://b/kept", "file://{}/new/run"])
def test_a_run_in_a_store(place, tmp_path):
    fsspec.filesystem("memory").pipe_file("b/kept/.gitkeep", b"")

    result = run(three(ward), ward(9), out=(place := place.format(tmp_path)))

    found = msda_jax.load_model(place).predict(ward(9))
    np.testing.assert_array_equal(found.probabilities, result.predictions.probabilities)


def test_a_signed_url(tmp_path):
    ward(0).to_csv(tmp_path / "site.csv")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        found = msda_jax.read_domain(f"http://127.0.0.1:{server.server_port}/site.csv?sig=abc")
        server.shutdown()

    assert (found.name, found.x.shape) == ("site", (200, 3))
