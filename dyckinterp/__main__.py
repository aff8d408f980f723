import sys

from dyckinterp.commands.analyze_report import main

if __name__ == "__main__":
    sys.exit(main())
