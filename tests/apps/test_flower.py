import contextlib
import json
import re
import socket
import subprocess
import threading
import time
from collections import Counter

import httpx
import numpy as np
import pytest

import msda_jax
from msda_jax.apps.flower.server import _reading
from msda_jax.core.columns import Schema
from msda_jax.storage import container, trees
from tests.fixtures import toy
from tests.fixtures.recordings import session


@pytest.fixture
def federation(msda, tmp_path):
    """Starts servers and sites on loopback, and kills what is left of them afterwards."""
    keys, address = tmp_path / "keys", toy.free_address()

    class Federation:
        def keygen(self, sources, folder=keys):
            names = [source.stem for source in sources]
            assert (
                msda("keygen", "--server", "127.0.0.1", "--site", *names, "--out", folder)[0] == 0
            )

        def start(self, *words, **options):
            process = stack.enter_context(toy.start(*words, **options))
            stack.callback(process.kill)
            return process

        def serve(self, target, *words):
            place = ["--keys", keys, "--listen", address, "--out", tmp_path / "run"]
            return self.start("serve", "--target", target, *place, *words)

        def join_words(self, source, folder=keys):
            access = ["--key", folder / f"{source.stem}.key", "--certificate", keys / "server.crt"]
            return ["join", source, "--server", address, *access]

        def join(self, source):
            return self.start(*self.join_words(source), stdout=subprocess.DEVNULL)

    with contextlib.ExitStack() as stack:
        yield Federation()


def read_until(process, text):
    assert any(text in line for line in process.stderr), f"the process ended before {text!r}"


def test_three_sites_on_real_data_match_the_local_method(federation, real_data, tmp_path):
    for path in sorted((real_data / "activities").glob("*.csv"))[:4]:
        # A third of the rows makes each transport a ninth of the work.
        (tmp_path / path.name).write_text("\n".join(path.read_text().splitlines()[::3]))
    target, *sources = sorted(tmp_path.glob("*.csv"))
    federation.keygen(sources)
    for process in [federation.serve(target, "--send-rows"), *map(federation.join, sources)]:
        toy.finish(process)
    local = msda_jax.adapt(sources, target, method="cmda-ot").summary
    assert toy.results(tmp_path / "run")["accuracy"] == pytest.approx(local["accuracy"], abs=0.01)


def test_a_stranger_a_restarted_server_and_a_killed_site(federation, msda, tmp_path):
    sources = [toy.write(tmp_path, source) for source in toy.sources(2)]
    words = [toy.write(tmp_path, toy.target()), "--config", "quick", "--set", "federation.rounds=6"]
    federation.keygen(sources)
    federation.keygen(sources, tmp_path / "other")
    server, sites = federation.serve(*words), list(map(federation.join, sources))

    read_until(server, "Listening")
    status, _, message = msda(*federation.join_words(sources[0], tmp_path / "other"))
    assert status == 2
    assert "refused this key" in message

    read_until(server, "round 2")
    server.kill()
    server.wait()
    server = federation.serve(*words)
    read_until(sites[1], "train 4")
    sites[1].kill()
    out, progress = server.communicate(timeout=240)
    assert server.returncode == 0
    assert "round 1" not in progress
    assert "site1 stopped answering in round" in out
    results = toy.results(tmp_path / "run")
    assert results["weights"] == {"site0": 1, "site1": 0}
    assert results["accuracy"] > 0.95
    config = toy.config(federation__send="summary")
    local = toy.adapt(toy.sources(2), toy.target(), "cmda-ot", config=config).summary
    np.testing.assert_allclose(
        *(r["sources"]["site1"]["round_weights"][:2] for r in (results, local))
    )


def test_sites_with_mixed_tables_and_a_number_to_predict(federation, tmp_path):
    for seed, name in enumerate("abt"):
        frame = toy.clinic(name, seed).drop(columns=["site", "smoker"][: 1 + (name == "b")])
        frame["label"] = (frame.pulse + 40 * (frame.label == "ill")).round(2)
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    *sources, target = sorted(tmp_path.glob("*.csv"))
    federation.keygen(sources)
    for process in [federation.serve(target), *map(federation.join, sources)]:
        toy.finish(process)
    local = msda_jax.adapt(sources, target, method="cmda-ot").summary["rmse"]
    assert toy.results(tmp_path / "run")["rmse"] == pytest.approx(local, abs=0.5)
    assert local < 6


class Relay:
    """Passes connections on to the server, except while it is cut."""

    def __init__(self, server):
        self.listener, self.open, self.until = socket.create_server(("127.0.0.1", 0)), [], 0
        self.address, self.server = f"127.0.0.1:{self.listener.getsockname()[1]}", server
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while self.listener.fileno() >= 0:
            with contextlib.suppress(OSError):
                near = self.listener.accept()[0]
                self.open.append(near)
                if time.monotonic() < self.until:
                    near.shutdown(socket.SHUT_RDWR)
                    continue
                self.open.append(far := socket.create_connection(self.server.split(":")))
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self.carry, args=pair, daemon=True).start()

    def carry(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def cut(self, seconds):
        self.until = time.monotonic() + seconds
        for own in self.open:
            with contextlib.suppress(OSError):
                own.shutdown(socket.SHUT_RDWR)


def test_a_site_outlasts_a_dropped_link(federation, tmp_path):
    source = toy.write(tmp_path, toy.sources(1)[0])
    federation.keygen([source])
    server = federation.serve(toy.write(tmp_path, toy.target()), "--config", "quick")
    read_until(server, "Listening")
    words = federation.join_words(source)
    relay = Relay(words[3])
    site = federation.start(*words[:3], relay.address, *words[4:])
    for moment in ("Answering: match", "Answering: train 1"):
        read_until(site, moment)
        relay.cut(2)
    toy.finish(site)
    assert "stopped answering" not in toy.finish(server)
    relay.listener.close()


@pytest.mark.parametrize("sites", ["ab", "abc"])
def test_the_site_with_other_columns_is_named(sites):
    def described(name):
        return {
            "schema": Schema(6, tuple("uvwxyz") if name == "a" else toy.FEATURES),
            "extractor": None,
        }

    with pytest.raises(msda_jax.InputError, match=r"^Site a: lacks"):
        _reading({name: described(name) for name in sites}, msda_jax.ReadOptions(), toy.target())


def test_joining_guards_a_tiny_class_as_export_does(federation, msda, tmp_path):
    (site,) = toy.sources(1)
    path = toy.write(tmp_path, toy.changed(site, y=["fox", *site.y[1:]]))
    status, _, message = msda(*federation.join_words(path))
    assert (status, "'fox' (1 row)" in message, "--small-classes" in message) == (2, True, True)


@pytest.mark.parametrize("flags", [[], ["--send-rows"]])
def test_no_message_holds_a_target_row_unless_asked(flags, federation, msda, tmp_path, monkeypatch):
    source, target = toy.sources(1)[0], toy.target(shift=3)
    path, packed, pack = toy.write(tmp_path, source), [], container.pack
    monkeypatch.setattr(
        container, "pack", lambda kind, tree: packed.append(tree) or pack(kind, tree)
    )
    heard, unpack = [], container.unpack
    monkeypatch.setattr(
        container, "unpack", lambda *given: heard.append(unpack(*given)) or heard[-1]
    )
    federation.keygen([path])
    server = federation.serve(toy.write(tmp_path, target), "--config", "quick", *flags)
    assert msda(*federation.join_words(path))[0] == 0
    toy.finish(server)
    assert toy.results(tmp_path / "run")["accuracy"] > 0.95
    scaled = heard[1].contents["message"]["scaler"](target.x)
    tables = [
        a for m in heard for a in trees.split(m.contents).arrays.values() if a.shape[1:] == (6,)
    ]
    nearest = min(abs(scaled[:, None] - rows).max(axis=2).min() for rows in tables)
    assert (nearest < 0.01) == bool(flags)
    assert not re.search(r'"[0-9a-f]{16,}"', json.dumps(trees.split(packed).outline))


def test_a_round_goes_on_when_replies_are_lost(federation, msda, tmp_path, monkeypatch):
    source, send, lost = toy.write(tmp_path, toy.sources(1)[0]), httpx.Client.send, Counter()

    def losing(client, request, **options):
        response, call = send(client, request, **options), re.sub(r"\W", "", request.url.path)
        if (
            response.read()
            and "ctivate" not in call
            and (lost.update([call]) or lost[call] in (1, 4))
        ):
            raise httpx.ReadError("the server has acted, and its reply is gone")
        return response

    federation.keygen([source])
    server = federation.serve(
        toy.write(tmp_path, toy.target()), "--config", "quick", "--timeout", 60
    )
    monkeypatch.setattr(httpx.Client, "send", losing)

    assert msda(*federation.join_words(source))[0] == 0
    assert "stopped answering" not in toy.finish(server)
    assert sum(call.lower().endswith(("pushobject", "pullmessages")) for call in lost) == 2


def test_sites_with_recordings(federation, tmp_path):
    *sources, target = paths = [tmp_path / f"s{seed}.csv" for seed in range(3)]
    for seed, path in enumerate(paths):
        session(seed).to_csv(path, index=False)
    federation.keygen(sources)
    server = federation.serve(target, "--window", 2)
    sites = [federation.start(*federation.join_words(s), "--window", 2) for s in sources]

    for process in (server, *sites):
        toy.finish(process)

    assert toy.results(tmp_path / "run")["accuracy"] > 0.9
