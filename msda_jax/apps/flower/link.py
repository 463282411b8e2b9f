"""The server's end: Flower's SuperLink state and Fleet API, inside this process."""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI
from flwr.app.message import Message, remove_content_from_message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME, NOOP_FEDERATION_ID, TaskType
from flwr.supercore.error import http_error_translator
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.protobuf.translation import ProtobufTranslationMiddleware
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.config_loader import get_federation_manager, get_objectstore_linkstate_factories
from flwr.superlink.routers.fleet.node_auth import NodeAuthMiddleware
from flwr.superlink.routers.fleet.router import router
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware

from msda_jax.apps.flower import keys, messages
from msda_jax.apps.flower.retries import Replaying
from msda_jax.core.errors import InputError

_POLL_SECONDS = 0.05
_KEEP_ALIVE_SECONDS = 5


class Link:
    """Sends questions to the sites whose public keys are in a folder."""

    def __init__(self, key_folder: Path) -> None:
        self.key_folder = key_folder
        _, self.factory = get_objectstore_linkstate_factories(
            FLWR_IN_MEMORY_DB_NAME, get_federation_manager(is_simulation=False)
        )
        self.state = self.factory.state()
        self.nodes = {
            name: self.state.create_node(
                NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, public_key_to_bytes(key), 0
            )
            for name, key in keys.load_site_keys(key_folder).items()
        }
        self.run_id = self.state.create_run(
            None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
        )
        self.task_id = self.state.get_run_info(run_ids=[self.run_id])[0].primary_task_id or 0
        self.state.claim_task(self.task_id)
        self.state.activate_task(self.task_id)
        TaskIdentity.run_id = self.run_id
        TaskIdentity.task_id = self.task_id
        TaskIdentity.node_id = SUPERLINK_NODE_ID

    @contextlib.contextmanager
    def listening(self, address: str) -> Iterator[None]:
        layers = [
            Middleware(Replaying),
            Middleware(BaseHTTPMiddleware, dispatch=http_error_translator),
            Middleware(ProtobufTranslationMiddleware),
            Middleware(NodeAuthMiddleware),
        ]
        app = FastAPI(openapi_url=None, middleware=layers)
        app.state.linkstate_factory = self.factory
        app.state.enable_supernode_auth = True
        app.include_router(router)
        config = uvicorn.Config(
            app,
            ssl_certfile=self.key_folder / keys.CERTIFICATE,
            ssl_keyfile=self.key_folder / keys.SERVER_KEY,
            log_level="critical",
            timeout_graceful_shutdown=2,
        )
        host, port = messages.split_address(address)
        try:
            config.load()
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = socket.create_server((host, port), family=family)
        except OSError as error:
            raise InputError(
                f"Cannot listen on {address} with the keys in {self.key_folder}: {error}"
            ) from error
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        threading.Thread(target=self._keep_run_alive, args=(thread,), daemon=True).start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()

    def _keep_run_alive(self, server: threading.Thread) -> None:
        while server.is_alive():
            self.state.acknowledge_task_heartbeat(self.task_id)
            server.join(_KEEP_ALIVE_SECONDS)

    def online(self) -> list[str]:
        present = self.state.get_nodes(self.run_id)
        return [name for name, node in self.nodes.items() if node in present]

    def ask(self, kind: str, questions: Mapping[str, Any], timeout: float) -> dict[str, Any]:
        """Returns the answers that come before their site goes offline or the time is up."""
        waiting = {
            self._send(name, kind, question, timeout): name for name, question in questions.items()
        }
        arriving: dict[str, str] = {}
        answers = {}
        deadline = time.monotonic() + timeout
        while (waiting or arriving) and time.monotonic() < deadline:
            online = self.online()
            for reply in self.state.get_message_res(set(waiting), self.run_id) if waiting else ():
                name = waiting.pop(reply.metadata.reply_to_message_id)
                if not reply.has_error():
                    arriving[name] = reply.metadata.message_id
            for name, reply_id in list(arriving.items()):
                if (message := self._uploaded(reply_id)) is not None:
                    answers[name] = messages.opened(message, name)[1]
                if message is not None or name not in online:
                    del arriving[name]
            time.sleep(_POLL_SECONDS)
        return answers

    def _send(self, name: str, kind: str, question: Any, timeout: float) -> str:
        content = messages.content(kind, question)
        message = messages.identified(Message(content, self.nodes[name], "query", ttl=timeout))
        store = self.state.object_store
        store.preregister(self.run_id, get_object_tree(message))
        for object_id, part in get_all_nested_objects(message).items():
            store.put(object_id, part.deflate())
        self.state.store_message_ins(remove_content_from_message(message))
        return message.metadata.message_id

    def _uploaded(self, message_id: str) -> Any:
        """Returns a reply once all its parts have arrived."""
        store = self.state.object_store
        if message_id not in store:
            return None
        tree = iterate_object_tree(store.get_object_tree(message_id))
        parts = {part.object_id: store.get(part.object_id) or b"" for part in tree}
        if not all(parts.values()):
            return None
        store.delete(message_id)
        return inflate_object_from_contents(message_id, parts)
