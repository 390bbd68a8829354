"""The flags of the program that runs a script of TensorFlow 1."""

import dataclasses

from slimtrain.flags.command_line import CommandLine
from slimtrain.flags.declaring import flag


@dataclasses.dataclass(frozen=True, kw_only=True)
class Script(CommandLine):
    """Runs a TensorFlow 1 script unchanged, as `python SCRIPT.py` did. All that follows the
    script's name is the script's own."""

    arguments_name = "SCRIPT.py [its own flags]"

    verbosity: int = flag(
        0, "1 keeps the warnings that an API is old, and slimtrain's own lines in a traceback."
    )
