"""The command processor's loop, which numba compiles.

Every thread runs the loop. Each workgroup of each stage has a ticket, and a thread takes the next ticket whenever it is
free. A ticket entitles it to any workgroup of that stage. It claims those of its own share first, so that the same core
gets the same rows from one kernel to the next.

The loop works on raw addresses of 64-bit words: a state, a table with a row for each stage, and a timeline.
"""

WORD_BYTES = 8

# The words of the state. The two counters have a cache line each.
NEXT_TICKET = 0
COMPLETED = 16  # How many tickets have been run to their end.
TICKETS = 32  # How many tickets one pass over the table has.
REPEATS = 33
THREADS = 34  # How many threads run the loop.
TIMELINE = 35  # The address of the timeline, or 0.
CLOCK = 36  # The address of `clock_gettime`.
CLOCK_ID = 37
YIELD = 38  # The address of `sched_yield`.
ELAPSED = 39
STARTED = 40
STATE_WORDS = 48  # After these comes a word for each workgroup, which says in which pass it was last claimed.

# The words of a row of the table.
ENTRY_POINT = 0
BINDINGS = 1
PARAMETERS = 2
SHARED_SCRATCH = 3
PROBES = 4
FIRST_TICKET = 5
END_TICKET = 6
AWAITED = 7  # The stage starts once this many tickets are completed.
ROW_WORDS = 8

# The words of the timeline, for each workgroup.
SPAN_START = 0
SPAN_END = 1
SPAN_THREAD = 2
SPAN_WORDS = 3

SPINS_BEFORE_YIELD = 20_000
FLUSH_DENORMALS = -1


# These functions only declare intrinsics. `processor_intrinsics.py` supplies their code.


def word(address: int, position: int) -> int:
    """Returns a word, and makes visible what was written before it."""
    raise NotImplementedError


def set_word(address: int, position: int, value: int) -> None:
    raise NotImplementedError


def fetch_and_increment(address: int, position: int) -> int:
    """Adds one to a word atomically, and returns its old value."""
    raise NotImplementedError


def exchange(address: int, position: int, value: int) -> int:
    """Sets a word atomically, and returns its old value."""
    raise NotImplementedError


def call_stage(
    function: int, bindings: int, parameters: int, workgroup: int, private: int, shared: int, probes: int, thread: int
) -> None:
    """Runs one workgroup."""
    raise NotImplementedError


def call_without_arguments(function: int) -> None:
    raise NotImplementedError


def read_clock(function: int, clock_id: int) -> int:
    """Returns the time in nanoseconds."""
    raise NotImplementedError


def swap_float_mode(mode: int) -> int:
    """Sets this thread's floating-point mode and returns the old one. `FLUSH_DENORMALS` changes only that."""
    raise NotImplementedError


def wait_for(state: int, completed: int) -> None:
    """Spins until that many tickets are completed."""
    spins = 0
    while word(state, COMPLETED) < completed:
        spins += 1
        if spins > SPINS_BEFORE_YIELD:
            call_without_arguments(word(state, YIELD))


def claim(claims: int, count: int, start: int, mark: int) -> int:
    """Marks and returns the first workgroup, from `start` on and then round, that is not marked. There must be one."""
    workgroup = start if start < count else 0
    while word(claims, workgroup) == mark or exchange(claims, workgroup, mark) == mark:
        workgroup = workgroup + 1 if workgroup + 1 < count else 0
    return workgroup


def process(state: int, table: int, private_scratch: int, thread: int) -> None:
    """Runs workgroups until no ticket is left. Thread 0 then waits for the others, and notes the time taken."""
    old_float_mode = swap_float_mode(FLUSH_DENORMALS)
    tickets_per_pass = word(state, TICKETS)
    all_tickets = tickets_per_pass * word(state, REPEATS)
    threads = word(state, THREADS)
    is_shared = threads > 1
    timeline = word(state, TIMELINE)
    clock = word(state, CLOCK)
    clock_id = word(state, CLOCK_ID)

    row = table
    pass_start = 0
    ticket = -1
    stage_start = -1  # The first ticket of the stage in which this thread last ran `workgroup`.
    workgroup = 0
    while True:
        ticket = fetch_and_increment(state, NEXT_TICKET) if is_shared else ticket + 1
        if ticket >= all_tickets:
            break
        if ticket == 0:
            set_word(state, STARTED, read_clock(clock, clock_id))

        # A thread's tickets only grow, so the search for the row goes on from the last one.
        while ticket - pass_start >= tickets_per_pass:
            row = table
            pass_start += tickets_per_pass
        ticket_in_pass = ticket - pass_start
        while ticket_in_pass >= word(row, END_TICKET):
            row += WORD_BYTES * ROW_WORDS

        if is_shared:
            wait_for(state, pass_start + word(row, AWAITED))
        first = word(row, FIRST_TICKET)
        count = word(row, END_TICKET) - first
        workgroup = workgroup + 1 if stage_start == pass_start + first else thread * count // threads
        stage_start = pass_start + first
        if is_shared:
            workgroup = claim(state + WORD_BYTES * (STATE_WORDS + first), count, workgroup, pass_start + 1)
        span = SPAN_WORDS * (first + workgroup)
        if timeline:
            set_word(timeline, span + SPAN_START, read_clock(clock, clock_id))
        call_stage(
            word(row, ENTRY_POINT),
            word(row, BINDINGS),
            word(row, PARAMETERS),
            workgroup,
            private_scratch,
            word(row, SHARED_SCRATCH),
            word(row, PROBES),
            thread,
        )
        if timeline:
            set_word(timeline, span + SPAN_END, read_clock(clock, clock_id))
            set_word(timeline, span + SPAN_THREAD, thread)
        if is_shared:
            fetch_and_increment(state, COMPLETED)

    if thread == 0 and all_tickets > 0:
        if is_shared:
            wait_for(state, all_tickets)
        set_word(state, ELAPSED, read_clock(clock, clock_id) - word(state, STARTED))
    swap_float_mode(old_float_mode)
