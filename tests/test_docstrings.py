"""`help()` is the reference, so each public function's docstring gives every argument and what it returns."""

import inspect
import re

import pytest

import dyckinterp as di


def public_functions():
    for module in (di, di.stats, di.plot, di.rules):
        defined = [name for name, found in vars(module).items() if getattr(found, "__module__", "") == module.__name__]
        for name in getattr(module, "__all__", defined):
            found = getattr(module, name)
            members = vars(found).items() if inspect.isclass(found) else [(name, found)]
            for member_name, member in members:
                member = inspect.unwrap(getattr(member, "__func__", member))
                if inspect.isfunction(member) and member_name[0] != "_" and member.__module__.startswith("dyckinterp"):
                    yield member


@pytest.mark.parametrize("function", list(dict.fromkeys(public_functions())), ids=lambda each: each.__qualname__)
def test_the_docstring_gives_each_argument_and_the_result(function):
    text = inspect.getdoc(function) or ""
    arguments = re.findall(r"^    (\w+): ", text.partition("Args:\n")[2].partition("\n\n")[0], re.MULTILINE)
    assert sorted(arguments) == sorted(set(inspect.signature(function).parameters) - {"self", "cls"})
    assert "Returns:" in text
