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

SERVE = [sys.executable, "-m", "dispatchlens", "serve"]
PATIENCE = 120


def span(line, character=0, last_line=None, last_character=None):
    end = {"line": line if last_line is None else last_line, "character": last_character or character}
    return {"start": {"line": line, "character": character}, "end": end}


class Wire:
    def __init__(self, command=SERVE, env=None):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)
        self.answers = collections.defaultdict(list)
        self.diagnostics, self.progress, self.versions = {}, collections.deque(maxlen=1000), {}
        self._ids, self._arrived, self._sending = itertools.count(1), threading.Condition(), threading.Lock()
        threading.Thread(target=self._read, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        try:
            self.process.wait(10)
        finally:
            self.process.kill()

    def _read(self):
        while header := self.process.stdout.readline():
            while self.process.stdout.readline().strip():
                pass
            message = json.loads(self.process.stdout.read(int(header.split(b":")[1])))
            with self._arrived:
                if "method" not in message:
                    self.answers[message["id"]].append(message)
                elif "id" in message:
                    self.send({"id": message["id"], "result": None})
                elif message["method"] == "textDocument/publishDiagnostics":
                    self.diagnostics[message["params"]["uri"]] = message["params"]
                elif message["method"] == "$/progress":
                    self.progress.append(message["params"]["value"])
                self._arrived.notify_all()

    def until(self, condition):
        with self._arrived:
            found = self._arrived.wait_for(condition, PATIENCE)
        assert found, "the server did not get there in time"
        return found

    def send_bytes(self, body):
        with self._sending:
            self.process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
            self.process.stdin.flush()

    def send(self, message):
        self.send_bytes(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def notify(self, method, **params):
        self.send({"method": method, "params": params})

    def begin(self, method, **params):
        self.send({"id": (number := next(self._ids)), "method": method, "params": params})
        return number

    def answer(self, number):
        return self.until(lambda: self.answers.get(number))[0]

    def request(self, method, **params):
        answer = self.answer(number := self.begin(method, **params))
        assert len(self.answers.pop(number)) == 1 and "error" not in answer, answer
        return answer["result"]

    def initialize(self, process=None, **options):
        capabilities = {"window": {"workDoneProgress": True}}
        result = self.request("initialize", processId=process, capabilities=capabilities, initializationOptions=options)
        self.notify("initialized")
        return result["capabilities"]

    def open(self, path, text):
        self.versions[uri := Path(path).as_uri()] = 1
        self.notify("textDocument/didOpen", textDocument={"uri": uri, "languageId": "mlir", "version": 1, "text": text})
        return uri

    def change(self, uri, text, where=None):
        self.versions[uri] += 1
        change = {"text": text, **({"range": where} if where else {})}
        document = {"uri": uri, "version": self.versions[uri]}
        self.notify("textDocument/didChange", textDocument=document, contentChanges=[change])

    def ask(self, feature, uri, **params):
        return self.request(f"textDocument/{feature}", textDocument={"uri": uri}, **params)

    def begin_command(self, name, uri, **arguments):
        return self.begin(
            "workspace/executeCommand", command=f"dispatchlens.{name}", arguments=[{"uri": uri, **arguments}]
        )

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)
