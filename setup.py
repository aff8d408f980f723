"""Builds the C++ kernel. It is optional: without a compiler, training takes a torch engine."""

import os
import runpy

from setuptools import Extension, setup

source = runpy.run_path("dyckinterp/kernel/cpu/source.py")

setup(
    ext_modules=[
        Extension(
            "dyckinterp.kernel.cpu._library",
            sources=[os.path.relpath(path) for path in source["UNITS"]],
            depends=[os.path.relpath(path) for path in source["HEADERS"]],
            define_macros=[("SOURCE_HASH", source["source_hash"]())],
            extra_compile_args=source["FLAGS"],
            language="c++",
            optional=True,
        )
    ]
)
