"""The command processor's loop, which numba compiles. Every thread runs it, and takes workgroups by ticket.

It works on raw addresses. The functions that raise here are replaced by intrinsics.
"""

# Words of the state. The two counters have a cache line each.
NEXT, COMPLETED, TICKETS, REPEATS, IS_SHARED, TIMELINE, CLOCK, CLOCK_ID, YIELD, ELAPSED, STARTED = 0, 16, *range(32, 41)
STATE_WORDS = 41
# Words of a row, which is one stage of one command. It starts once `WAIT` tickets are completed.
FUNCTION, BINDINGS, PARAMETERS, SHARED, PROBES, FIRST, END, WAIT, ROW_WORDS = range(9)
SPINS_BEFORE_YIELD = 20_000


def word(address: int, position: int) -> int:
    raise NotImplementedError


def set_word(address: int, position: int, value: int) -> None:
    raise NotImplementedError


def fetch_and_add(address: int, position: int) -> int:
    raise NotImplementedError


def call_stage(
    function: int, bindings: int, parameters: int, workgroup: int, private: int, shared: int, probes: int, thread: int
) -> None:
    raise NotImplementedError


def read_clock(function: int, clock: int) -> int:
    raise NotImplementedError


def call_plain(function: int) -> None:
    raise NotImplementedError


def swap_float_mode(mode: int) -> int:
    """Sets the mode and gives the old one. A negative mode is the present one with denormals flushed."""
    raise NotImplementedError


def wait_for(state: int, completed: int) -> None:
    spins = 0
    while word(state, COMPLETED) < completed:
        spins += 1
        if spins > SPINS_BEFORE_YIELD:
            call_plain(word(state, YIELD))


def process(state: int, table: int, private: int, thread: int) -> None:
    mode = swap_float_mode(-1)
    tickets, is_shared, timeline = word(state, TICKETS), word(state, IS_SHARED), word(state, TIMELINE)
    clock, clock_id, last = word(state, CLOCK), word(state, CLOCK_ID), tickets * word(state, REPEATS)
    row, round_start, ticket = table, 0, -1
    while True:
        ticket = fetch_and_add(state, NEXT) if is_shared else ticket + 1
        if ticket >= last:
            break
        if ticket == 0:
            set_word(state, STARTED, read_clock(clock, clock_id))
        while ticket - round_start >= tickets:
            row, round_start = table, round_start + tickets
        place = ticket - round_start
        while place >= word(row, END):
            row += 8 * ROW_WORDS
        if is_shared:
            wait_for(state, round_start + word(row, WAIT))
        if timeline:
            set_word(timeline, 3 * place, read_clock(clock, clock_id))
        workgroup = place - word(row, FIRST)
        call_stage(
            word(row, FUNCTION),
            word(row, BINDINGS),
            word(row, PARAMETERS),
            workgroup,
            private,
            word(row, SHARED),
            word(row, PROBES),
            thread,
        )
        if timeline:
            set_word(timeline, 3 * place + 1, read_clock(clock, clock_id))
            set_word(timeline, 3 * place + 2, thread)
        if is_shared:
            fetch_and_add(state, COMPLETED)
    if thread == 0 and last > 0:
        if is_shared:
            wait_for(state, last)
        set_word(state, ELAPSED, read_clock(clock, clock_id) - word(state, STARTED))
    swap_float_mode(mode)
