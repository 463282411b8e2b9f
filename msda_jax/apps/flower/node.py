"""A site's end: a Flower node that answers questions, and outlasts a restart of the server."""

import contextlib
import itertools
import ssl
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx
from flwr.app.message import Message, remove_content_from_message
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2 as fleet
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable import inflatable_protobuf_utils as calls
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree
from flwr.supercore.inflatable.inflatable_utils import (
    pull_and_inflate_object_from_tree,
    push_objects,
)
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from msda_jax.apps.flower import keys, messages
from msda_jax.apps.flower.retries import Repeating
from msda_jax.core.errors import InputError

LAST_QUESTION = "finish"
_POLL_SECONDS = 0.25
_PATIENCE_SECONDS = 20  # After this, the server has given the site up.
Answer = Callable[[str, Any], Any]


def serve_questions(
    address: str, key_file: Path, certificate: Path, wait: float, answer: Answer
) -> None:
    """Answers until the server finishes, or has been out of reach for `wait` seconds."""
    messages.split_address(address)
    key = keys.load_private_key(key_file)
    signer = NodeAuthHttpInterceptor(key, key.public_key())
    repeating = Repeating()
    greeting = fleet.ActivateNodeRequest(
        public_key=public_key_to_bytes(key.public_key()), heartbeat_interval=HEARTBEAT_MIN_INTERVAL
    )
    try:
        connection = FleetHttpClient.from_server_address(
            address, False, certificate.read_bytes(), interceptors=[repeating, signer]
        )
    except (ssl.SSLError, ValueError) as error:
        raise InputError(
            f"{certificate}: not a certificate. It is the server's {keys.CERTIFICATE}."
        ) from error
    deadline = time.monotonic() + wait
    joined = False
    with connection as client:
        for attempt in itertools.count():
            try:
                node = Node(node_id=client.ActivateNode(greeting).node_id)
            except httpx.HTTPStatusError as error:
                if joined and time.monotonic() < deadline:  # It still counts this site as online.
                    time.sleep(1)
                    continue
                raise InputError(
                    f"{key_file}: the server refused this key. It lacks the matching .pub file, "
                    "the key was in use within the last 20 s, or the two clocks differ."
                ) from error
            except httpx.TransportError as error:
                if "CERTIFICATE_VERIFY_FAILED" in str(error):
                    raise InputError(
                        f"{certificate}: does not vouch for {address}: {error}"
                    ) from error
                if time.monotonic() > deadline:
                    raise InputError(f"{address}: no server answered within {wait:g} s.") from error
                if attempt == 0:
                    print(f"Waiting for the server at {address}", file=sys.stderr)
                time.sleep(1)
                continue
            with contextlib.suppress(httpx.HTTPError):
                repeating.patience = min(wait, _PATIENCE_SECONDS)
                return _session(client, node, answer, repeating)
            print("Lost the server; waiting for it to return", file=sys.stderr)
            deadline = time.monotonic() + wait
            joined = True


def _session(client: FleetHttpClient, node: Node, answer: Answer, repeating: Repeating) -> None:
    ended = threading.Event()

    def beat() -> None:
        request = SendNodeHeartbeatRequest(node=node, heartbeat_interval=HEARTBEAT_MIN_INTERVAL)
        while not ended.wait(HEARTBEAT_MIN_INTERVAL / 4):
            with contextlib.suppress(httpx.HTTPError, RuntimeError):
                client.SendNodeHeartbeat(request)

    threading.Thread(target=beat, daemon=True).start()
    try:
        kind = None
        while kind != LAST_QUESTION:
            if (message := _pull(client, node)) is None:
                time.sleep(_POLL_SECONDS)
                continue
            kind, question = messages.opened(message, "the server")
            reply = Message(messages.content(kind, answer(kind, question)), reply_to=message)
            repeating.patience *= kind != LAST_QUESTION
            with contextlib.suppress(*[httpx.HTTPError] * (kind == LAST_QUESTION)):
                _push(client, node, messages.identified(reply))
    finally:
        repeating.patience = 0
        ended.set()
        with contextlib.suppress(httpx.HTTPError):
            client.DeactivateNode(fleet.DeactivateNodeRequest(node_id=node.node_id))


def _pull(client: Any, node: Node) -> Message | None:
    pulled = client.PullMessages(fleet.PullMessagesRequest(node=node))
    if not pulled.messages_list:
        return None
    run_id = message_from_proto(pulled.messages_list[0]).metadata.run_id
    message = pull_and_inflate_object_from_tree(
        pulled.message_object_trees[0],
        calls.make_pull_object_fn_protobuf(client.PullObject, node, run_id),
        calls.make_confirm_message_received_fn_protobuf(
            client.ConfirmMessageReceived, node, run_id
        ),
        return_type=Message,
    )
    return messages.identified(message)


def _push(client: Any, node: Node, reply: Message) -> None:
    request = fleet.PushMessagesRequest(
        node=node,
        messages_list=[message_to_proto(remove_content_from_message(reply))],
        message_object_trees=[get_object_tree(reply)],
    )
    accepted = client.PushMessages(request)
    run_id = reply.metadata.run_id
    push = calls.make_push_object_fn_protobuf(client.PushObject, node, run_id, accepted.session_id)
    push_objects(
        get_all_nested_objects(reply), push, object_ids_to_push=set(accepted.objects_to_push)
    )
