"""The kernel's source files and how to compile them. `setup.py` runs this file on its own."""

import hashlib
from pathlib import Path

FOLDER = Path(__file__).parent
UNITS = sorted(FOLDER.glob("*.cpp"))
HEADERS = sorted(FOLDER.glob("*.h"))

# Equal bits everywhere: the compiler may neither fuse nor reorder floating-point operations.
FLAGS = [
    "-std=c++17",
    "-O2",
    "-g0",
    "-fno-fast-math",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-wrapv",
    "-fvisibility=hidden",
]


def source_hash() -> str:
    digest = hashlib.sha256(" ".join(FLAGS).encode())
    for path in UNITS + HEADERS:
        digest.update(path.name.encode() + path.read_bytes())
    return "h" + digest.hexdigest()[:16]
