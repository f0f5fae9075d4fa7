"""Packs the build folder that is the argument, unpacks it elsewhere, and uses it as users would."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
CC, CXX = os.environ.get("CC", "cc"), os.environ.get("CXX", "c++")
# A name in C, or in a namespace that is not the standard library's. That library exports the
# instances of its templates whatever the visibility, as fmt 10 does the type of its exception.
OURS = re.compile(r"[^_]|_Z(?!T[ISV]N3fmt3v1012format_errorE)[A-Z]*\d+[A-Za-z]")


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command}\n{result.stdout}\n{result.stderr}"
    return result.stdout


def files_in(folder):
    return {str(each.relative_to(folder)) for each in folder.rglob("*") if each.is_file()}


class Package(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        temporary = tempfile.TemporaryDirectory(prefix="braze user ")
        cls.addClassCleanup(temporary.cleanup)
        cls.folder = Path(temporary.name)

        run("cpack", "-B", cls.folder, cwd=BUILD)
        (archive,) = cls.folder.glob("braze-*.tar.gz")
        run("tar", "xf", archive, cwd=cls.folder)
        cls.prefix = cls.folder / archive.name.removesuffix(".tar.gz")

    def build(self, project):
        binaries = self.folder / project
        run("cmake", "-S", HERE / project, "-B", binaries, f"-DCMAKE_PREFIX_PATH={self.prefix}")
        run("cmake", "--build", binaries)
        return binaries

    def flags(self, package):
        environment = os.environ | {"PKG_CONFIG_PATH": str(self.prefix / "lib/pkgconfig")}
        return shlex.split(run("pkg-config", "--cflags", "--libs", package, env=environment))

    def test_the_archive_is_what_install_gives_and_names_no_folder_of_the_build(self):
        installed = self.folder / "installed"
        run("cmake", "--install", BUILD, "--prefix", installed)
        self.assertEqual(files_in(self.prefix), files_in(installed))
        self.assertEqual(files_in(installed / "include"), files_in(ROOT / "include"))
        archives = {each.name for each in installed.rglob("*.a")}
        self.assertEqual(archives, {"libbraze.a", "libbraze-jit.a"})

        for description in [*installed.rglob("*.cmake"), *installed.rglob("*.pc")]:
            for folder in (ROOT, BUILD, self.folder):
                self.assertNotIn(str(folder), description.read_text())

    def test_the_command_runs(self):
        self.assertIn("cpu", run(self.prefix / "bin/braze", "devices"))

    def test_a_cmake_project_in_cpp(self):
        binaries = self.build("cpp")
        self.assertIn("operations on", run(binaries / "demo"))
        self.assertEqual(run(binaries / "kernel"), "7\n")

    def test_a_cmake_project_in_c_alone(self):
        self.assertEqual(run(self.build("c") / "twice"), "2 4 6\n")

    def test_pkg_config_in_c(self):
        run(CC, HERE / "c/twice.c", *self.flags("braze"), "-o", self.folder / "twice")
        self.assertEqual(run(self.folder / "twice"), "2 4 6\n")

    def test_pkg_config_in_cpp(self):
        program = self.folder / "kernel"
        run(CXX, "-std=c++20", HERE / "cpp/kernel.cpp", *self.flags("braze-jit"), "-o", program)
        self.assertEqual(run(program), "7\n")

    def link_whole(self, library, *options):
        """Puts all of Braze into a shared object, and returns what that exports."""
        archives = ["-Wl,--whole-archive", *self.prefix.glob("lib/*.a"), "-Wl,--no-whole-archive"]
        run(CC, "-shared", "-Wl,-z,defs", *options, *archives, *self.flags("braze"), "-o", library)
        return set(run("nm", "--dynamic", "--defined-only", "--just-symbols", library).split())

    def test_a_shared_object_exports_the_c_api_and_nothing_else_of_ours(self):
        library = self.folder / "libwhole.so"
        ours = {name for name in self.link_whole(library) if OURS.match(name)}
        header = (self.prefix / "include/braze/braze.h").read_text()
        self.assertEqual(ours, set(re.findall(r"\b(braze_\w+)\(", header)))

        user = self.folder / "shared"
        run(CC, HERE / "c/twice.c", f"-I{self.prefix}/include", library, "-o", user)
        self.assertEqual(run(user), "2 4 6\n")

    def test_a_shared_object_can_hide_all_of_it(self):
        self.assertEqual(
            self.link_whole(self.folder / "libshy.so", "-Wl,--exclude-libs,ALL"), set()
        )


if __name__ == "__main__":
    BUILD = Path(sys.argv.pop(1)).resolve()
    unittest.main()
