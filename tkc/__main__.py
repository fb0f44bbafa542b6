import sys

from tkc.cli import main

sys.exit(main())
