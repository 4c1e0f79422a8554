"""Makes pygls give exactly one answer to every request, and never hold up the message loop to send one."""

from __future__ import annotations

import contextlib
import enum
import json
import time
import typing
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer
from pygls.protocol import LanguageServerProtocol
from pygls.protocol.json_rpc import JsonRPCRequestMessage, MsgId, RPCMessage

if TYPE_CHECKING:
    from cattrs import Converter

_LAST_WORDS_SECONDS = 2  # How long the server's end waits for an editor that does not read.


class Encoded(NamedTuple):
    """A result or the parameters of a notification, which a thread has turned into JSON already."""

    json: str


def _is_list_of_enumeration(kind: object) -> bool:
    items = typing.get_args(kind)
    return typing.get_origin(kind) is Sequence and isinstance(items[0], enum.EnumType)


def _known_cases(values: Sequence[object], kind: object) -> list[enum.Enum]:
    """Leaves out the cases of a later version of LSP, which a server must ignore."""
    (enumeration,) = typing.get_args(kind)
    return [case for value in values for case in enumeration if case.value == value]


class AnsweringProtocol(LanguageServerProtocol):
    """Answers with an error where pygls stays silent: to a request that is malformed, or comes at the wrong time."""

    def __init__(self, server: LanguageServer, converter: Converter) -> None:
        super().__init__(server, converter)
        self.is_initialized = False
        self.last_heard = time.monotonic()
        self._sender = ThreadPoolExecutor(max_workers=1)  # A write blocks until the editor reads it.
        # pygls would turn the parameters of our own requests into tuples. They stay JSON, for msgspec to read.
        converter.register_structure_hook(JsonRPCRequestMessage, lambda message, _: JsonRPCRequestMessage(**message))
        converter.register_structure_hook_func(_is_list_of_enumeration, _known_cases)

    @property
    def is_shut_down(self) -> bool:
        return self._shutdown

    def structure_message(self, data: dict[str, Any]) -> object:
        """Returns a message as the class that lsprotocol has for it, or None if it is refused.

        pygls calls this for every JSON object that it reads, so also for those inside a message.
        """
        if "jsonrpc" not in data:
            return data
        error = self._error_if_untimely(data["method"]) if "method" in data else None
        if error is None:
            if message := self._structured_or_none(data):
                return message
            text = f"the parameters of {data.get('method')} are malformed"
            error = types.ResponseError(types.ErrorCodes.InvalidParams, text)
        is_request = "id" in data and "method" in data
        if is_request:
            self._send_response(data["id"], error=error)
        return None

    def handle_message(self, message: RPCMessage) -> None:
        """Handles a message, and drops a refused one and JSON that is no message at all."""
        self.last_heard = time.monotonic()
        if hasattr(message, "jsonrpc"):
            super().handle_message(message)

    def prepare_for(self, method: str) -> None:
        """Generates the code that reads a method's messages, which the first of them would otherwise wait for."""
        self._converter.get_structure_hook(self.get_message_type(method))

    def encoded(self, value: object) -> Encoded:
        """Returns JSON of lists and dictionaries with objects of LSP or ours in them. Any thread may call this."""
        return Encoded(json.dumps(value, default=self._one_level_of))

    def notify_encoded(self, method: str, params: Encoded) -> None:
        self._send_json(f'{{"jsonrpc": "2.0", "method": "{method}", "params": {params.json}}}')

    def finish_sending(self) -> None:
        with contextlib.suppress(TimeoutError):
            self._sender.submit(lambda: None).result(_LAST_WORDS_SECONDS)

    def _one_level_of(self, value: object) -> object:
        """The encoder keeps other threads from running, except while it calls this."""
        if isinstance(value, msgspec.Struct):
            return dict(zip(value.__struct_encode_fields__, msgspec.structs.astuple(value)))
        return self._serialize_message(value)

    def _send_response(self, msg_id: MsgId, result: object = None, error: types.ResponseError | None = None) -> None:
        if isinstance(result, Encoded):
            self._result_types.pop(msg_id, None)
            self._send_json(f'{{"jsonrpc": "2.0", "id": {json.dumps(msg_id)}, "result": {result.json}}}')
        else:
            super()._send_response(msg_id, result, error)

    def _send_data(self, data: object) -> None:
        self._send_json(self.encoded(data).json)

    def _send_json(self, body: str) -> None:
        if self.writer:
            self._sender.submit(self.writer.write, f"Content-Length: {len(body)}\r\n\r\n{body}".encode())

    def _error_if_untimely(self, method: object) -> types.ResponseError | None:
        if method == types.EXIT:
            return None
        if not self.is_initialized and method != types.INITIALIZE:
            return types.ResponseError(types.ErrorCodes.ServerNotInitialized, "the server is not initialized")
        if self.is_shut_down or (self.is_initialized and method == types.INITIALIZE):
            return types.ResponseError(types.ErrorCodes.InvalidRequest, "the server is past that point")
        return None

    def _structured_or_none(self, data: dict[str, object]) -> object:
        if data["jsonrpc"] != self.VERSION:
            return None
        try:
            return super().structure_message(data)
        except JsonRpcException:
            return None
