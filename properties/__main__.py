"""`python -m properties` is the `lockstep` command."""

import sys

from properties.cli import main

sys.exit(main())
