"""A query reads the version that it was asked about, off the message loop, and can be cancelled."""

import asyncio
import random
import threading

import pytest

from dispatchlens.lsp.capabilities import Client
from dispatchlens.lsp.documents import OpenDocument
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.interruption import checkpoint
from tests.support import EXAMPLES

NAN = (EXAMPLES / "hidden_nan.stream.mlir").read_text()


def opened():
    return OpenDocument("untitled:1", 1, NAN, Client())


def outline(parsed):
    return [(op.name, op.start, op.end, op.line) for chunk in parsed.chunks for op in chunk.walk()]


async def started(document, read):
    """Returns a query's task, once the query is in the document's queue."""
    task = asyncio.ensure_future(document.query(read))
    await asyncio.sleep(0)
    return task


@pytest.mark.parametrize("seed", range(4))
async def test_each_query_sees_the_edits_before_it_and_no_later_one(seed):
    generator = random.Random(seed)
    document = opened()
    all_are_queued = threading.Event()
    await started(document, lambda snapshot: all_are_queued.wait())
    queries = []
    for _ in range(12):
        for _ in range(generator.randint(1, 4)):
            start = generator.randrange(len(document.text))
            replaced = document.range(start, start + generator.choice([0, 0, 1, 30]))
            document.replace(replaced, generator.choice(["", " ", "\n", "// A remark.\n", "x"]))
        queries.append((document.text, await started(document, lambda snapshot: outline(snapshot.content))))
    all_are_queued.set()
    for text, query in queries:
        assert await query == outline(Document(text))


async def test_a_cancelled_query_stops_or_never_starts():
    document = opened()
    is_running = threading.Event()
    late_reads = []

    def endless(snapshot):
        is_running.set()
        while True:
            checkpoint()

    running = await started(document, endless)
    waiting = await started(document, late_reads.append)
    await asyncio.to_thread(is_running.wait)
    waiting.cancel()
    await asyncio.wait([waiting])
    running.cancel()
    assert await document.query(lambda snapshot: snapshot.version) == 1
    assert late_reads == []
