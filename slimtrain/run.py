"""Runs a whole TensorFlow 1 script, in graph mode, with the imports of `legacy.load`."""

import os
import sys
from collections.abc import Sequence

from slimtrain import flags
from slimtrain.errors import UserError
from slimtrain.flags.script import Script
from slimtrain.program import load_tensorflow, reporting_errors


def main(argv: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if argv is None else argv)
    start = next((i for i, w in enumerate(words) if w.endswith(".py") or os.path.isfile(w)), None)
    with reporting_errors():
        options = flags.parse(Script, words[:start], "slimtrain run")
        if start is None or options.arguments:
            raise UserError("name a script first, as in: slimtrain run train.py --its_flag=1")
        if not os.path.isfile(words[start]):
            raise UserError(f"there is no file {words[start]}. Check the path.")
        load_tensorflow()
    from slimtrain.legacy.code import script

    # Outside `reporting_errors`, since a signal or a closed pipe is the script's to handle.
    script.run(words[start:], is_verbose=options.verbosity > 0)


if __name__ == "__main__":
    main()
