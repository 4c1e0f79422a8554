"""The figures of the code that IREE generates for a kernel."""

from msgspec import Struct

from dispatchlens_grammar.positions import Line


class CodegenFigures(Struct, frozen=True, kw_only=True):
    """What IREE generates for one export. A figure is null if the target has no such thing, or if it is not known."""

    target: str | None = None
    """The processor and the backend, such as `gfx942 (rocm)`."""
    pipeline: str | None = None
    """The pipeline of passes that IREE chose."""
    tile_sizes: dict[str, list[int]] | None = None
    """The tile sizes of the root op, by the level of tiling."""
    workgroup_size: list[int] | None = None
    """The threads of a workgroup along x, y and z."""
    subgroup_size: int | None = None
    """The threads of a subgroup."""
    matrix_instruction: str | None = None
    """The matrix instruction, by IREE's name for it or else by the assembly's."""
    vector_width: int | None = None
    """The lanes of the vectors that it computes with; on a GPU, of a thread's widest access. 1 is not vectorised."""
    shared_memory_bytes: int | None = None
    """The memory that the threads of a workgroup share."""
    stack_bytes: int | None = None
    """The stack frame, or on a GPU the private memory of a thread."""
    registers: int | None = None
    """The vector registers that it uses, or on a GPU those of a thread."""
    spills: int | None = None
    """On an AMD GPU the spilled vector registers, on NVIDIA's the 32-bit words stored, and on a CPU the stores."""
    compile_ns: int | None = None
    """The wall time of one run of `iree-compile` on its executable alone."""
    unknown: dict[str, str] = {}
    """The reason for each figure that is not known."""
    failure: str | None = None
    """Why no code was generated."""


class CompiledExecutable(Struct, frozen=True, kw_only=True):
    """An executable that IREE has compiled alone."""

    symbol: str
    """Its name."""
    sites: list[Line]
    """The lines of the sites that dispatch it."""
    compile_ns: int | None
    """The wall time of that one run of `iree-compile`, or null if it failed."""
    warnings: list[str]
    """What the compiler warned of."""
    failure: str | None
    """Why it does not compile."""
