"""A Flower message carries one `.msda` container: versioned, checksummed, and without pickle."""

from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Message, RecordDict

from msda_jax.core.errors import InputError
from msda_jax.storage import container


def content(kind: str, tree: Any) -> RecordDict:
    data = np.frombuffer(container.pack(kind, tree), np.uint8)
    return RecordDict({"msda": ArrayRecord({"bytes": Array(data)})})


def opened(message: Message, sender: str) -> tuple[str, Any]:
    data = message.content.array_records["msda"]["bytes"].numpy()
    return container.unpack(data.tobytes(), f"The message from {sender}")[:2]


def identified(message: Message) -> Message:
    """Gives a message the id that Flower's own senders would."""
    message.metadata.__dict__["_message_id"] = message.object_id
    return message


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdigit() or int(port) > 65535:
        raise InputError(f"{address!r} is not an address of the form HOST:PORT.")
    return host.strip("[]"), int(port)
