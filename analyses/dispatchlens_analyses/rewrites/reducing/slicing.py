"""Keeps some ops of a function. The tensors that those need become its arguments, and what they make is returned."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence

from dispatchlens_analyses.model.functions import callees_of, root_symbol
from dispatchlens_analyses.rewrites.edits import Edit, applied, removal
from dispatchlens_analyses.rewrites.reducing.drafts import Candidate, Draft, Uses, Value, tensor_type
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import quote, symbol_text

_SIGNATURE_ATTRIBUTES = ("function_type", "sym_name", "sym_visibility", "arg_attrs", "res_attrs", "tied_operands")


def can_slice(draft: Draft) -> bool:
    """Returns whether the program's function is one block that takes or returns tensors, as an input program's does."""
    entry = draft.entry
    if entry is None or entry.view_or_none is None or len(entry.regions[0].blocks) != 1 or not entry.body:
        return False
    inputs, results = entry.view.signature
    return any(map(tensor_type, (*inputs, *results)))


def main_ops(draft: Draft) -> list[Op]:
    """Returns the ops of the function that can be left out. The others, such as constants, stay while they are used."""
    if draft.entry is None or not can_slice(draft):
        return []
    uses = draft.uses(draft.entry)
    *ops, terminator = draft.entry.body

    def is_helper(op: Op) -> bool:
        results = uses.results(op)
        if op.name == "tensor.empty" or (results and not uses.inside(op) and not op.regions):
            return not op.name.endswith((".call", ".load"))
        is_needed = any(use.start < terminator.start for result in results for use in uses.of(result))
        return is_needed and not any(tensor_type(result.type) for result in results)

    return [op for op in ops if not is_helper(op)]


def with_producers(draft: Draft, op: Op, depth: int) -> list[Op]:
    """Returns an op of the function, and the main ops whose results reach it in at most `depth` steps."""
    assert draft.entry
    uses = draft.uses(draft.entry)
    main = set(main_ops(draft))
    depths = {op: 0}
    for user in reversed(draft.entry.body):
        for operand in uses.operands(user) if user in depths else ():
            if producer := operand.producer:
                distance = depths[user] + (producer in main)
                depths[producer] = min(distance, depths.get(producer, distance))
    return [each for each, distance in depths.items() if each is op or (each in main and distance <= depth)]


def sliced(draft: Draft, kept: Iterable[Op], cut: Collection[Op] = ()) -> Candidate:
    """Returns the program with only some main ops of its function. The results of `cut` become arguments too."""
    function = draft.entry
    assert function
    uses = draft.uses(function)
    *body, terminator = function.body
    left_out = {*main_ops(draft), *cut}.difference(kept := set(kept))
    ops: list[Op] = []
    needed: dict[Value, None] = {}
    for op in reversed(body):
        wanted = [result for result in uses.results(op) if result in needed]
        can_be_given = op in left_out and all(tensor_type(result.type) for result in wanted)
        if op in kept or (wanted and not can_be_given):
            ops.insert(0, op)
            needed |= dict.fromkeys(uses.operands(op))

    old_arguments = uses.arguments(function)
    arguments = [argument for argument in old_arguments if argument in needed]
    given = [result for op in body if op not in ops for result in uses.results(op) if result in needed]
    names = dict(zip(given, _unused_names(draft))) | {argument: argument.name for argument in arguments}
    returned = uses.operands(terminator)
    results = [
        result
        for op in ops
        for result in uses.results(op)
        if op in kept
        and (result in returned or (result not in needed and uses.of(result) and tensor_type(result.type)))
    ]
    positions = tuple(old_arguments.index(each) if each in arguments else None for each in (*arguments, *given))
    parameters = [f"{names[each]}: {each.type}" for each in (*arguments, *given)]
    lines = [_with_names(draft, uses, op, names) for op in ops]
    text = _function_text(function, _with_attributes(function, parameters, positions), lines, results)
    return Candidate(draft.edited([Edit(function.start, function.end, text)]), positions)


def entering_callees(draft: Draft) -> Iterator[Candidate]:
    """Yields the program with each function that its own one calls in the place of that."""
    caller = draft.entry
    for reference in dict.fromkeys(callees_of(caller) if caller else ()):
        callee = draft.chunk.symbols().get(root_symbol(reference) or "")
        if caller is None or callee in (None, caller) or not callee or not callee.body:
            continue
        head = draft.text[callee.start : callee.regions[0].start]
        opening = Edit(callee.start, callee.regions[0].start, head.replace(b"private", b"public", 1))
        arguments = (None,) * len(callee.regions[0].blocks[0].arguments)
        yield Candidate(draft.edited([removal(caller), opening]), arguments)


def _unused_names(draft: Draft) -> Iterator[str]:
    names = (f"%given{number}" for number in itertools.count())
    return (name for name in names if name.encode() not in draft.text)


def _with_names(draft: Draft, uses: Uses, op: Op, names: dict[Value, str]) -> str:
    edits = [uses.renaming(use, names[Value.at(use)]) for use in uses.inside(op) if Value.at(use) in names]
    return applied(draft.text, edits, op.start, op.end).decode("latin-1")


def _with_attributes(function: Op, parameters: Sequence[str], positions: Sequence[int | None]) -> list[str]:
    attributes: dict[int | None, str] = dict(enumerate(function.view.listed("arg_attrs")))
    return [f"{parameter} {attributes.get(position, '')}".strip() for parameter, position in zip(parameters, positions)]


def _function_text(function: Op, parameters: Sequence[str], lines: Sequence[str], results: Sequence[Value]) -> bytes:
    types = ", ".join(str(result.type) for result in results)
    attributes = ", ".join(
        f"{quote(name)} = {value}" if value else quote(name)
        for name, value in function.view.attributes.items()
        if name not in _SIGNATURE_ATTRIBUTES
    )
    opening = f"{function.name} {symbol_text(function.symbol or '')}({', '.join(parameters)}) -> ({types})"
    if attributes:
        opening += f" attributes {{{attributes}}}"
    terminator = function.body[-1].name
    if results:
        terminator += f" {', '.join(result.name for result in results)} : {types}"
    body = "".join(f"  {line}\n" for line in (*lines, terminator))
    return f"{opening} {{\n{body}}}".encode("latin-1")
