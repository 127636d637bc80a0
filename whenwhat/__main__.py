import sys

from whenwhat.cli import main

sys.exit(main())
