"""Compares runs."""

from slimtrain import console
from slimtrain.flags.comparison import Comparison
from slimtrain.program import entry_point


@entry_point(Comparison)
def main(options: Comparison) -> None:
    from slimtrain.tasks.verbs import compare

    console.show(compare.compare(options))


if __name__ == "__main__":
    main()
