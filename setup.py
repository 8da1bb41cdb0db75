"""Builds libebph.so and the jails' own library. Neither depends on Python's ABI."""

import glob

from setuptools import Extension, find_packages, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext


class BuildLibrary(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return fullname.replace(".", "/") + ".so"


class AnyPythonWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


def library(name: str, *sources: str) -> Extension:
    return Extension(
        f"ebph.{name}",
        sources=[f"libebph/{source}.c" for source in sources],
        depends=[*glob.glob("libebph/**/*.h", recursive=True), "ebph/jails/records.h"],
        define_macros=[("_GNU_SOURCE", None)],
        extra_compile_args=["-O2", "-Wall", "-Wextra", "-Werror", "-fvisibility=hidden"],
        # A thread's destructor may run after a dlclose.
        extra_link_args=["-pthread", "-ldl", "-lrt", f"-Wl,-soname,{name}.so,-z,nodelete"],
    )


JAILS = (
    "counter",
    "dates",
    "evidence",
    "forms",
    "hash",
    "hub",
    "json",
    "patterns",
    "scanner",
    "sessions",
)
setup(
    packages=[
        *find_packages(include=["ebph", "ebph.*"]),
        *(f"ebph._{name}" for name in find_packages(include=["bpf", "cli", "cli.*"])),
    ],
    ext_modules=[
        library("libebph", "commands", "reader", "ring", "sender", "wire", "writer"),
        library("libjails", "ring", "wire", *(f"jails/{name}" for name in JAILS)),
    ],
    cmdclass={"build_ext": BuildLibrary, "bdist_wheel": AnyPythonWheel},
)
