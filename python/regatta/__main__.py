"""The `regatta` command."""

import os
import signal
import sys

from regatta._files import binary


def main() -> None:
    # Python ignores these, and a program inherits that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(binary(), [binary(), *sys.argv[1:]])


if __name__ == "__main__":
    main()
