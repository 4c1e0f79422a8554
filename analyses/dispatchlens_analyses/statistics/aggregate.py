"""The whole-program counts under the keys of IREE's JSON statistics."""

from msgspec import Struct, field

from dispatchlens_analyses.statistics.counts import VARIABLE_SIZE, Counts


class GlobalCounts(Struct, frozen=True, kw_only=True, rename="kebab"):
    """The globals that hold device data."""

    constant_count: int
    """How many globals are constants."""
    constant_size: int
    """The bytes of constant data in the program."""
    variable_count: int
    """How many globals are variables."""
    variable_size: int
    """Always 0, as in IREE. The entries under `globals` have the sizes."""


class SynchronizationCounts(Struct, frozen=True, kw_only=True, rename="kebab"):
    """The ops that make the host wait."""

    await_count: int
    """How many ops wait for the device."""


class ExecutionCounts(Struct, frozen=True, kw_only=True, rename="kebab"):
    """The ops that give the device work."""

    submission_count: int
    """How many ops submit a batch of commands."""
    transient_memory_size: int
    """The bytes of all transient allocations of static size, added up."""
    fill_count: int
    """How many ops fill memory."""
    copy_count: int
    """How many ops copy memory."""
    dispatch_count: int
    """How many dispatch sites there are."""
    call_count: int
    """How many ops call an external function asynchronously."""


class ExecutableCounts(Struct, frozen=True, kw_only=True, rename="kebab"):
    """The executables."""

    executable_count: int
    """How many executables there are."""


class StreamAggregate(Struct, frozen=True, kw_only=True):
    """The counts of IREE's `iree-stream-dump-statistics`. They count ops, not executions."""

    globals: GlobalCounts = field(name="global")
    """The globals that hold device data."""
    synchronization: SynchronizationCounts
    """The ops that make the host wait."""
    execution: ExecutionCounts
    """The ops that give the device work."""
    executable: ExecutableCounts
    """The executables."""


def stream_aggregate(counts: Counts) -> StreamAggregate:
    """Returns the counts of a whole program, grouped as IREE groups them."""
    return StreamAggregate(
        globals=GlobalCounts(
            constant_count=counts.ops["constant"],
            constant_size=counts.constant_size,
            variable_count=counts.ops["variable"],
            variable_size=VARIABLE_SIZE,
        ),
        synchronization=SynchronizationCounts(await_count=counts.ops["await"]),
        execution=ExecutionCounts(
            submission_count=counts.ops["submission"],
            transient_memory_size=counts.transient_size,
            fill_count=counts.ops["fill"],
            copy_count=counts.ops["copy"],
            dispatch_count=counts.ops["dispatch"],
            call_count=counts.ops["call"],
        ),
        executable=ExecutableCounts(executable_count=counts.ops["executable"]),
    )
