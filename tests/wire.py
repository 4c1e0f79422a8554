"""A bare LSP client, for what a well-behaved library would not send, and for timing a server without one in the way."""

import collections
import contextlib
import itertools
import json
import subprocess
import sys
import threading
from pathlib import Path

import psutil

from tests.editor_capabilities import VS_CODE, json_capabilities_of

SERVE = [sys.executable, "-m", "dispatchlens", "serve"]
PATIENCE = 120  # The seconds that a test waits for the server.
_EXIT_SECONDS = 10
_PROGRESS_REPORTS_KEPT = 1000


def span(line, character=0, last_line=None, last_character=None):
    """Returns an LSP range as JSON. What is not said of its end is the same as at its start."""
    start = {"line": line, "character": character}
    end = {"line": line if last_line is None else last_line, "character": last_character or character}
    return {"start": start, "end": end}


class Wire:
    """A server process, and all that it has sent.

    `replies` gives the result for each method that the server may request. Any other request gets null.
    """

    def __init__(self, command=SERVE, env=None, replies=None):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)
        self.replies = {"workspace/configuration": lambda params: [None] * len(params["items"]), **(replies or {})}
        self.answers = collections.defaultdict(list)  # By the id of the request, which ought to get exactly one.
        self.diagnostics = {}  # The last that were published, by URI.
        self.progress = collections.deque(maxlen=_PROGRESS_REPORTS_KEPT)
        self.messages = []  # Those that the user would be shown.
        self.old_reports = {}  # Whether the report of a document is old, by URI.
        self.versions = {}  # Of the open documents, by URI.
        self._request_ids = itertools.count(1)
        self._arrived = threading.Condition()
        self._sending = threading.Lock()
        threading.Thread(target=self._receive_all, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        try:
            self.process.wait(_EXIT_SECONDS)
        finally:
            self.process.kill()

    def _receive_all(self):
        while message := self._read_message():
            with self._arrived:
                self._receive(message)
                self._arrived.notify_all()

    def _read_message(self):
        """Returns the server's next message, or None once it has ended."""
        stream = self.process.stdout
        length_header = stream.readline()
        if not length_header:
            return None
        while stream.readline().strip():
            pass  # The other headers.
        length = int(length_header.removeprefix(b"Content-Length:"))
        return json.loads(stream.read(length))

    def _receive(self, message):
        method = message.get("method")
        params = message.get("params")
        if method is None:
            self.answers[message["id"]].append(message)
        elif "id" in message:
            result = self.replies[method](params) if method in self.replies else None
            self.send({"id": message["id"], "result": result})
        elif method == "textDocument/publishDiagnostics":
            self.diagnostics[params["uri"]] = params
        elif method == "$/progress":
            self.progress.append(params["value"])
        elif method == "dispatchlens/resultsChanged":
            self.old_reports[params["uri"]] = params["isReportOld"]
        elif method == "window/showMessage":
            self.messages.append(params["message"])

    def until(self, condition):
        """Waits until a function of what has arrived returns something true, and returns that."""
        with self._arrived:
            outcome = self._arrived.wait_for(condition, PATIENCE)
        assert outcome, "the server did not get there in time"
        return outcome

    def send_bytes(self, body):
        with self._sending:
            self.process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
            self.process.stdin.flush()

    def send(self, message):
        self.send_bytes(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def notify(self, method, **params):
        self.send({"method": method, "params": params})

    def begin(self, method, **params):
        """Sends a request, and returns its id without waiting."""
        request_id = next(self._request_ids)
        self.send({"id": request_id, "method": method, "params": params})
        return request_id

    def answer(self, request_id):
        """Waits for the response to a request, and returns the whole message."""
        return self.until(lambda: self.answers.get(request_id))[0]

    def request(self, method, **params):
        """Sends a request that must succeed, and returns its result."""
        request_id = self.begin(method, **params)
        answer = self.answer(request_id)
        assert len(self.answers.pop(request_id)) == 1
        assert "error" not in answer, answer
        return answer["result"]

    def initialize(self, process=None, editor=VS_CODE, **options):
        """Starts the session as an editor with that process id, and returns the server's capabilities.

        `editor` is one that pytest-lsp knows, such as `neovim` or `emacs`, or None for a client that declares nothing.
        """
        capabilities = json_capabilities_of(editor) if editor else {}
        result = self.request("initialize", processId=process, capabilities=capabilities, initializationOptions=options)
        self.notify("initialized")
        return result["capabilities"]

    def open(self, path, text):
        """Opens a document, and returns its URI. No file is written."""
        uri = Path(path).as_uri()
        self.versions[uri] = 1
        self.notify("textDocument/didOpen", textDocument={"uri": uri, "languageId": "mlir", "version": 1, "text": text})
        return uri

    def change(self, uri, text, where=None):
        """Replaces a range of a document, or all of it."""
        self.versions[uri] += 1
        change = {"text": text, "range": where} if where else {"text": text}
        document = {"uri": uri, "version": self.versions[uri]}
        self.notify("textDocument/didChange", textDocument=document, contentChanges=[change])

    def ask(self, feature, uri, **params):
        """Returns the result of `textDocument/<feature>`."""
        return self.request(f"textDocument/{feature}", textDocument={"uri": uri}, **params)

    def begin_command(self, name, uri, **arguments):
        """Sends one of our commands, and returns the request's id without waiting."""
        argument = {"uri": uri, **arguments}
        return self.begin("workspace/executeCommand", command=f"dispatchlens.{name}", arguments=[argument])

    def children(self):
        """Returns the processes that the server has started, and those that they have."""
        return psutil.Process(self.process.pid).children(recursive=True)
