"""Has numba translate the scanner while the package is built, so that the first large file opens at once."""

import compileall
import sys
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_SOURCE_FOLDERS = ("server", "hal", "analyses", "grammar", "native")


class PrebuildingHook(BuildHookInterface):
    def initialize(self, version, build_data):
        folders = [str(Path(self.root, name)) for name in _SOURCE_FOLDERS]
        sys.path[:0] = folders
        from dispatchlens_grammar.scanning.driver import prebuild_scanner

        build_data["artifacts"].append(prebuild_scanner().name)
        if version == "editable":
            # pip compiles the modules of a wheel as it installs them, but not those that stay where they are.
            for folder in folders:
                compileall.compile_dir(folder, quiet=1)
