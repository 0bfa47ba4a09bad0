"""`python -m lumagrid` is the `lumagrid` command."""

import sys

from lumagrid._cli import main

if __name__ == "__main__":
    sys.exit(main())
