"""The tables of 32-bit integers that the scanner fills, and the functions that write to them.

`nodes` holds the tree in preorder, a row for each node. A node is addressed by the index of its row's first cell.
`state` holds the scanner's counters, and then the problems that it has found.
"""

from collections.abc import MutableSequence

Table = MutableSequence[int]  # A raw pointer, once compiled.

# The columns of `nodes`. All but the first and the last are offsets in the text.
KIND = 0
START = 1  # An op starts with its results.
NAME_START = 2
NAME_END = 3
END = 4
AFTER = 5  # The node that follows this one and all inside it.
NODE_WIDTH = 6
NO_NODE = -1

# The kinds of node.
OP = 0
REGION = 1
LABEL = 2  # `^name(arguments):`
ALIAS = 3  # `#name = ...` or `!name = ...`
RESOURCES = 4  # `{-# ... #-}`
BLOB = 5  # A long hexadecimal string.

# The cells of `state`.
NODES_USED = 0  # How many cells of `nodes` are filled.
DEPTH = 1  # How many brackets are open.
CURRENT = 2  # The op, alias or resources section whose end is being looked for, or `NO_NODE`.
NEXT_BLOB = 3  # The cell, in the table of blobs, of the first that has not been passed.
PROBLEM_COUNT = 4  # This may be more than are kept.
FIRST_PROBLEM = 5  # From here on, each problem has its kind and then its offset.
PROBLEM_WIDTH = 2
MAX_PROBLEMS = 100
STATE_SIZE = FIRST_PROBLEM + PROBLEM_WIDTH * MAX_PROBLEMS

# The kinds of problem.
UNCLOSED, UNEXPECTED_CLOSER, OPEN_STRING, EXPECTED_OP, EXPECTED_NAME, TOO_DEEP, STRAY_CHARACTER = range(7)


def report(state: Table, problem: int, offset: int) -> None:
    """Records a problem, or only counts it once the table is full."""
    count = state[PROBLEM_COUNT]
    if count < MAX_PROBLEMS:
        cell = FIRST_PROBLEM + PROBLEM_WIDTH * count
        state[cell] = problem
        state[cell + 1] = offset
    state[PROBLEM_COUNT] = count + 1


def add_node(nodes: Table, state: Table, kind: int, start: int, name_start: int, name_stop: int) -> int:
    """Adds a node and returns it. Until it is finished, it ends with its name and has nothing inside it."""
    node = state[NODES_USED]
    nodes[node + KIND] = kind
    nodes[node + START] = start
    nodes[node + NAME_START] = name_start
    nodes[node + NAME_END] = name_stop
    nodes[node + END] = name_stop
    nodes[node + AFTER] = node + NODE_WIDTH
    state[NODES_USED] = node + NODE_WIDTH
    return node


def finish_node(nodes: Table, state: Table, node: int, end: int) -> None:
    """Ends a node at an offset. All the nodes that were added after it are inside it."""
    nodes[node + END] = end
    nodes[node + AFTER] = state[NODES_USED]


def finish_current(nodes: Table, state: Table, end: int) -> None:
    """Ends the current op at an offset, if there is one."""
    if state[CURRENT] != NO_NODE:
        finish_node(nodes, state, state[CURRENT], end)
        state[CURRENT] = NO_NODE


def is_current_kind(nodes: Table, state: Table, kind: int) -> bool:
    """Returns whether there is a current node, and it is of this kind."""
    return state[CURRENT] != NO_NODE and nodes[state[CURRENT] + KIND] == kind
