"""The second program of `verify --against`, as a user names it."""

from pathlib import Path

import msgspec

from dispatchlens.workspace.settings import Settings, with_values


class Reference(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, rename="camel"):
    """A trusted program. It shares the other's weights unless it has its own, but never its flags or its backend."""

    path: str
    function: str | None = None
    chunk: int | None = None
    parameters: tuple[str, ...] = ()
    iree_compile_flags: tuple[str, ...] = ()
    iree_path: str | None = None
    backend: str | None = None

    def starting_from(self, folder: Path) -> "Reference":
        """Returns the reference with its relative paths taken from a folder."""
        paths = with_values(Settings(), self.own_settings(), "the reference", folder)
        return msgspec.structs.replace(
            self, path=str(folder / self.path), parameters=paths.parameters, iree_path=paths.iree_path
        )

    @property
    def is_plain(self) -> bool:
        """Whether it is only a file. A model that is given anything more is imported, and runs as IR does."""
        return self == Reference(path=self.path)

    def own_settings(self) -> dict[str, object]:
        return {
            "parameters": list(self.parameters),
            "iree-compile-flags": list(self.iree_compile_flags),
            "iree-path": self.iree_path,
            "backend": self.backend,
        }
