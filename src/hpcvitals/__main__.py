import sys

from hpcvitals.cli.main import main

sys.exit(main())
