"""The statistics as a report of comment lines."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Any

from dispatchlens_analyses.model.executables import EXECUTABLES
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.statistics.report import Json
from dispatchlens_analyses.units import byte_size, counted, flop_count
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import symbol_text

_ROWS_SHOWN = 20
_RULE = "=" * 76


def shown(entry: Json, key: str, number: Callable[[Any], str] = str, unit: str = "") -> str:
    """A figure of the report: its number, else its expression, else `?`."""
    if entry[key] is not None:
        return number(entry[key])
    text = entry.get("expressions", {}).get(key, "?")
    return f"({text}) {unit}" if unit and " " in text else f"{text} {unit}".rstrip()


def shown_bytes(entry: Json, key: str) -> str:
    return shown(entry, key, byte_size, "B")


def shown_flops(entry: Json, key: str = "flops") -> str:
    return shown(entry, key, flop_count, "FLOP")


def aligned(rows: Sequence[Sequence[object]]) -> list[str]:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows)]
    return ["  " + "  ".join(str(cell).ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows]


def pretty_report(report: Json, is_verbose: bool = False, program: Program | None = None) -> str:
    """A verbose one has every row of every table, and from `program` the IR of submissions and executables."""
    limit, program = (None, program) if is_verbose else (_ROWS_SHOWN, None)
    sections = {
        "Aggregate Statistics (static, whole-program)": _aggregate(report),
        "Functions": _functions(report, limit),
        "Dispatches": _dispatches(report, limit),
        "Constants / Variables": _globals(report, limit),
        "Synchronization": _synchronization(report["synchronization"], limit),
        "Streams": _streams(report, limit, program),
        "Executables": _executables(report, limit, program),
    }
    lines = [line for title, body in sections.items() for line in (_RULE, title, _RULE, *(list(body) or ["None."]), "")]
    return "".join(f"// {line}".rstrip() + "\n" for text in lines for line in text.splitlines() or [""])


def _table(header: Sequence[str], rows: Sequence[Sequence[object]], limit: int | None) -> list[str]:
    hidden = len(rows) - len(rows[:limit])
    return (aligned([header, *rows[:limit]]) if rows else []) + (
        [f"  and {hidden} more (--format verbose lists all)"] if hidden else []
    )


def _lines(numbers: Sequence[int], limit: int | None = 8) -> str:
    return ", ".join(map(str, numbers[:limit])) + (", ..." if len(numbers[:limit]) < len(numbers) else "") or "none"


def _aggregate(report: Json) -> Iterator[str]:
    def storage(size: int) -> str:
        return f"{size} B ({size / (1 << 20):.2f} MiB)"

    counts = {key: value for group in report["stream-aggregate"].values() for key, value in group.items()}
    dispatches, executables = counts["dispatch-count"], counts["executable-count"]
    variables = [entry["bytes"] for entry in report["globals"] if entry["kind"] == "variable"]
    yield f"  Constants: {counts['constant-count']}, estimated storage of {storage(counts['constant-size'])}"
    yield (
        f"  Variables: {counts['variable-count']}, "
        f"{'minimum ' if None in variables else ''}{storage(sum(filter(None, variables)))}"
    )
    yield f" D->H Syncs: {counts['await-count']}"
    minimum = "minimum " * report["transient_size_is_minimum"]
    yield (
        f"Submissions: {counts['submission-count']}, using cumulative "
        f"{minimum}{storage(counts['transient-memory-size'])}"
    )
    yield f"  DMA Fills: {counts['fill-count']}"
    yield f" DMA Copies: {counts['copy-count']}"
    yield f"Collectives: {report['collectives']}"
    yield f" Dispatches: {dispatches}"
    yield f"Async Calls: {counts['call-count']}"
    yield f"Executables: {executables}" + (
        f", {round(100 * (1 - executables / dispatches))}% reuse" if dispatches else ""
    )


def _functions(report: Json, limit: int | None) -> Iterator[str]:
    for entry in report["functions"]:
        at_load = entry["kind"] == "initializer"
        if limit and entry["kind"] != "public" and entry["dispatches"] == 0:
            continue
        yield (
            f"{'Initializer' if at_load else symbol_text(entry['name']) + '(' + ', '.join(entry['arguments']) + ')'}, "
            f"line {entry['line']}"
        )
        yield from (f"  {name} is {meaning}" for name, meaning in entry["symbols"].items())
        traffic = f"reads {shown_bytes(entry, 'bytes_read')}, writes {shown_bytes(entry, 'bytes_written')}"
        yield (
            f"  {'At load' if at_load else 'Per call'}: {shown(entry, 'dispatches')} dispatches, "
            f"{shown_flops(entry)}, {traffic}"
        )
        yield (
            f"  Peak memory: {shown_bytes(entry, 'peak_transient_bytes')} transient, "
            f"{shown_bytes(entry, 'peak_bytes')} with results"
        )
        yield from (f"  Not known: {reason}" for reason in dict.fromkeys(entry.get("unknown", {}).values()))
        yield from (f"  Not evaluated: {reason}" for reason in entry["not_evaluated"][:limit])
        if (fullest := entry["fullest"]) and fullest["tensors"]:
            yield f"  Most is needed at line {fullest['line']}: {shown_bytes(fullest, 'live_bytes')}"
            rows = [
                (each["producer"], each["type"] or "bytes", shown(each, "offset"), shown_bytes(each, "bytes"))
                for each in fullest["tensors"]
            ]
            yield from ("  " + line for line in _table(("from line", "tensor", "offset", "size"), rows, limit))


def _dispatches(report: Json, limit: int | None) -> Iterator[str]:
    for at_load, title in ((False, "Per call"), (True, "At load")):
        entries = sorted(
            (each for each in report["dispatches"] if each["at_load"] == at_load),
            key=lambda each: -(each["flops"] or 0),
        )
        rows = [
            (
                *(
                    each["line"],
                    shown_flops(each) + " (varies)" * each["varies"],
                    shown_bytes(each, "bytes_read"),
                    shown_bytes(each, "bytes_written"),
                ),
                "?" if each["intensity"] is None else f"{each['intensity']:.3g}",
                *(shown(each, "calls"), each["root_op"] or "-", each["symbol"].rpartition("::")[2]),
            )
            for each in entries
        ]
        yield from ([f"{title}, by FLOPs:"] if rows else [])
        yield from _table(("line", "work", "read", "written", "FLOP/B", "calls", "root op", "export"), rows, limit)
    reasons = Counter(reason for each in report["dispatches"] if (reason := each.get("unknown", {}).get("flops")))
    yield from (
        f"The cost of {counted(count, 'site')} is not known: {reason}" for reason, count in reasons.most_common(limit)
    )


def _globals(report: Json, limit: int | None) -> Iterator[str]:
    groups: dict[tuple[str, str], list[int | None]] = {}
    for each in report["globals"]:
        groups.setdefault((each["kind"], each["source"] or "not set at load"), []).append(each["bytes"])
    for (kind, source), sizes in groups.items():
        yield (
            f"{kind.capitalize()}s, {source}: {len(sizes)}, "
            f"{byte_size(None if None in sizes else sum(filter(None, sizes)))}"
        )
    entries = sorted(report["globals"], key=lambda each: -(each["bytes"] or 0))
    rows = [
        (each["line"], shown_bytes(each, "bytes"), each["kind"], each["source"] or "-", symbol_text(each["name"] or ""))
        for each in entries
    ]
    yield from _table(("line", "size", "kind", "source", "global"), rows, limit)


def _synchronization(section: Json, limit: int | None) -> Iterator[str]:
    splits = sum(each["splits_work"] for each in section["awaits"])
    yield f"Awaits: {len(section['awaits'])}, of which {splits} hold up later submissions"
    rows = [
        (each["line"], each["function"], _lines(each["waits_for"]), "yes" if each["splits_work"] else "no")
        for each in section["awaits"]
    ]
    yield from _table(("line", "function", "waits for lines", "splits work"), rows, limit)
    yield f"Readbacks: {len(section['readbacks'])}, through {shown_bytes(section, 'staging_bytes')} of staging memory"
    yield from _table(
        ("line", "function", "size"),
        [(each["line"], each["function"], shown_bytes(each, "bytes")) for each in section["readbacks"]],
        limit,
    )


def _source_at(program: Program, line: int, kind: Callable[[Op], bool]) -> Iterator[str]:
    lines = program.chunk.document.lines
    op = program.chunk.op_at(lines.end_of(line - 1))
    holder = next((each for each in ([op, *op.ancestors()] if op else []) if kind(each)), None)
    if holder:
        text = program.chunk.document.text[lines.start_of(holder.line - 1) : holder.end].decode("utf-8", "replace")
        yield from (line if len(line) < 400 else line[:400] + " ..." for line in text.split("\n"))


def _streams(report: Json, limit: int | None, program: Program | None) -> Iterator[str]:
    def listed(counts: Json) -> str:
        return ", ".join(f"{count} {kind}" for kind, count in counts.items()) or "none"

    submissions = [each for each in report["submissions"] if each["graph"]]
    if submissions:
        commands, path = (fmean(len(each[key]) for each in submissions) for key in ("graph", "critical_path"))
        share, resources = (
            fmean(each["concurrent_share"] for each in submissions),
            fmean(sum(each["resources"].values()) for each in submissions),
        )
        yield (
            f"On average: {commands:.1f} commands, {share:.0%} concurrent, a critical path of {path:.1f}, "
            f"{resources:.1f} resources"
        )
    for each in submissions[:limit]:
        yield f"{each['path']}, line {each['line']}{', at load' * each['at_load']}"
        yield f"  Affinity: {each['affinity'] or 'any'}"
        yield f"  Resources: {listed(each['resources'])}; {shown_bytes(each, 'resource_bytes')}"
        yield f"  Commands: {listed(each['commands'])}; {shown_flops(each)}"
        yield (
            f"  Concurrency: {each['concurrent_share']:.0%} of commands share a region; "
            f"their bytes allow {each['concurrency']:.2f} at once"
        )
        yield (
            f"  Critical path: {len(each['critical_path'])} commands, "
            f"lines {_lines(each['critical_path'], limit and 8)}"
        )
        yield (
            f"  Waits for submissions: {_lines(each['after'])}; awaited by the host at lines: "
            f"{_lines(each['awaited_by'])}"
        )
        if program:
            yield from _source_at(program, each["line"], lambda op: "execute" in op.name or ".dispatch" in op.name)


def _executables(report: Json, limit: int | None, program: Program | None) -> Iterator[str]:
    def workloads(entry: Json) -> str:
        return (
            " ".join("x".join("?" if size is None else str(size) for size in each) for each in entry["workloads"][:4])
            or "-"
        )

    def bindings(entry: Json) -> str:
        stated = entry["binding_alignments"]
        return "?" if stated is None else f"{len(stated)} ({' '.join(str(each or '-') for each in stated)})"

    rows = [
        (
            each["line"],
            shown(each, "operands"),
            bindings(each),
            _lines(each["sites"], limit and 3),
            workloads(each),
            each["root_op"] or "-",
            each["symbol"],
        )
        for each in report["exports"]
    ]
    yield from _table(
        ("line", "operands", "bindings (alignment)", "sites", "workloads", "root op", "export"), rows, limit
    )
    for executable in program.executables if program else ():
        yield from _source_at(program, executable.line, lambda op: op.name in EXECUTABLES) if program else ()
