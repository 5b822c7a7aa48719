"""A test case with a scratch folder, in which it can compile real programs and libraries."""

import subprocess
import tempfile
import unittest
from pathlib import Path

CONTAINERS = Path(__file__).resolve().parent.parent


class ScratchCase(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.root = Path(folder.name).resolve()

    def write(self, name, text=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def compile(self, name, source, *flags):
        path = self.write(name)
        subprocess.run(["gcc", "-o", path, "-xc", "-", "-xnone", *flags], input=source.encode(), check=True)
        return str(path)

    def library(self, name, soname=None, source="int answer(void) { return 0; }", *flags):
        return self.compile(
            name, source, "-shared", "-fPIC", f"-Wl,-soname,{soname or Path(name).name}", *flags
        )
