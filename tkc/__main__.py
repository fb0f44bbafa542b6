import sys

from tkc.tools.cli import main

sys.exit(main())
