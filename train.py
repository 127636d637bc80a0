"""The same as `whenwhat train`: python train.py --config=configs/demo.py"""

import sys

from whenwhat.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
