import sys

from train.study import main

if __name__ == "__main__":
    sys.exit(main())
