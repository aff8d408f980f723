"""`python -m train.published_inits`: a control for the cell where our study is furthest from the published one.

It trains 2-layer twins with weight decay 0.01 on our data and orders, from the initial weights that the authors'
five seeds give. Nothing is saved, since a twin's name promises our own draw of its weights.
"""

import sys
from collections.abc import Sequence

from dyckinterp.commands import shell


def main(arguments: Sequence[str] | None = None) -> int:
    shell.Parser(prog="python -m train.published_inits", description=__doc__).parse_args(arguments)

    def run() -> None:
        from train.published_inits.control import control

        control()

    return shell.run(run)


if __name__ == "__main__":
    sys.exit(main())
