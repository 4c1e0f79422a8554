"""Makes pygls give exactly one answer to every request."""

from __future__ import annotations

import enum
import typing
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer
from pygls.protocol import LanguageServerProtocol
from pygls.protocol.json_rpc import JsonRPCRequestMessage, RPCMessage

if TYPE_CHECKING:
    from cattrs import Converter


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
        if hasattr(message, "jsonrpc"):
            super().handle_message(message)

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
