"""What a user can set to get past an error. Each front has its own words for that, such as a flag or a setting."""

from enum import StrEnum, auto
from typing import NamedTuple


class Setting(StrEnum):
    DIMENSIONS = auto()
    EMBEDDING = auto()
    EQUAL_SIZES = auto()
    FUNCTION = auto()
    INPUTS = auto()
    IREE_PATH = auto()
    MEMORY_LIMIT = auto()
    PARAMETERS = auto()
    PROGRAM = auto()
    RUNNER_TOOLS = auto()
    TIMEOUT = auto()
    TRUST = auto()


class Remedy(NamedTuple):
    """A setting to change, and perhaps values that show how."""

    setting: Setting
    examples: tuple[str, ...] = ()


class Terms(NamedTuple):
    """How a front words remedies."""

    endings: dict[Setting, str]
    """What follows the cause of an error, with the punctuation that joins the two."""
    example_prefix: str = ""

    def advise(self, cause: str, remedy: Remedy | None) -> str:
        """Returns the cause of an error followed by its remedy."""
        if remedy is None or remedy.setting not in self.endings:
            return cause
        examples = (self.example_prefix + example for example in remedy.examples)
        return " ".join([cause + self.endings[remedy.setting], *examples])


NO_TERMS = Terms({})
