"""Sets attributes of torch or of a model for the length of a block."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

Switch = tuple[object, str, object]  # an object, the name of one of its attributes, and a value for it


@contextmanager
def switched(switches: Sequence[Switch]) -> Iterator[None]:
    """Afterwards each attribute has its old value, even if it was listed several times."""
    before = [(owner, name, getattr(owner, name)) for owner, name, _ in switches]
    try:
        for owner, name, value in switches:
            setattr(owner, name, value)
        yield
    finally:
        for owner, name, value in before:
            setattr(owner, name, value)
