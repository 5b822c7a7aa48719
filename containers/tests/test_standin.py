"""How the stand-in driver chooses its GPUs. The tests of the harness run real HIP runtimes over it."""

import os
import random
import subprocess
import tempfile
import unittest
from pathlib import Path

from scratch import CONTAINERS, ScratchCase

NODES = "/sys/class/kfd/kfd/topology/nodes"
VERSION = "/sys/module/amdgpu/version"


class StandIn(ScratchCase):
    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.built = Path(folder.name)
        subprocess.run([CONTAINERS / "standin/driver/build", cls.built], check=True)

    def cat(self, *paths, **variables):
        env = {"PATH": os.environ["PATH"], "LD_PRELOAD": self.built / "libstandin.so", "TMPDIR": self.root}
        return subprocess.run(["cat", *paths], env={**env, **variables}, capture_output=True, text=True)

    def test_variables_choose_the_gpus_and_the_driver(self):
        paths = [VERSION, f"{NODES}/1/properties", f"{NODES}/2/properties"]
        lines = self.cat(*paths, STANDIN_GPUS="gfx90a, gfx1151", STANDIN_DRIVER="6.19.14").stdout.splitlines()
        self.assertEqual(lines[0], "6.19.14")
        values = [line.split()[1] for line in lines if line.startswith(("gfx_target", "drm_render"))]
        self.assertEqual(values, ["90010", "128", "110501", "129"])
        self.assertEqual(os.listdir(self.root), [])

    def test_a_gpu_has_the_properties_that_it_is_given(self):
        ran = self.cat(f"{NODES}/1/properties", STANDIN_GPUS="gfx950:units=256:dies=8:lds=160:sramecc=0")
        has = {key: int(value) for key, value in map(str.split, ran.stdout.splitlines())}
        self.assertEqual([has["simd_count"], has["num_xcc"], has["lds_size_in_kb"]], [1024, 8, 160])
        self.assertEqual(has["capability"] >> 26 & 1, 0)

    def test_no_list_of_gpus_crashes_the_driver(self):
        pieces = [
            "gfx942",
            "gfx1151",
            ":",
            ":",
            ",",
            "units=",
            "dies=",
            "name=",
            "0",
            "7",
            "9" * 30,
            "x" * 90,
        ]
        chance = random.Random(15)
        for _ in range(150):
            gpus = "gfx90a" + "".join(chance.choices(pieces, k=chance.randrange(6)))
            self.assertIn(self.cat("/dev/kfd", STANDIN_GPUS=gpus).returncode, (0, 2), gpus)

    def test_it_asks_for_no_release_of_glibc(self):
        self.assertNotIn(b"GLIBC_", (self.built / "libstandin.so").read_bytes())

    @unittest.skipUnless(os.environ.get("GFXMATRIX_HEAVY"), "heavy: downloads an old glibc")
    def test_it_loads_on_glibc_2_28(self):
        install = [CONTAINERS.parent / "scripts/conda-install", self.root / "old", "sysroot_linux-64=2.28"]
        subprocess.run(install, check=True)
        (system,) = (self.root / "old").glob("*/sysroot")
        loader = [system / "lib64/ld-2.28.so", "--library-path", system / "lib64"]
        env = {"LD_PRELOAD": self.built / "libstandin.so", "LD_BIND_NOW": "1", "STANDIN_GPUS": "gfx942"}
        read = [system / "usr/bin/iconv", "-f", "ascii", "-t", "ascii", VERSION]
        ran = subprocess.run([*loader, *read], env=env, capture_output=True, text=True)
        self.assertEqual((ran.stdout, ran.stderr), ("6.16.13\n", ""))

    def test_a_written_root_wins_and_is_never_written_twice(self):
        write = [self.built / "standin-topology", self.root / "host", "gfx1031", "6.8.5"]
        self.assertEqual([subprocess.run(write, capture_output=True).returncode for _ in range(2)], [0, 2])
        ran = self.cat(VERSION, STANDIN_ROOT=self.root / "host", STANDIN_GPUS="gfx1100")
        self.assertEqual(ran.stdout, "6.8.5\n")

    def test_only_opening_a_device_leaves_the_mark(self):
        mark = self.root / "mark"
        for path, marked in [(VERSION, False), ("/dev/dri/renderD129", False), ("/dev/kfd", True)]:
            self.cat(path, STANDIN_GPUS="gfx1031", GFXMATRIX_STANDIN_MARK=mark)
            self.assertEqual(mark.exists(), marked, path)

    def test_a_mistake_is_not_taken_for_a_host_without_gpus(self):
        bad_lists = ["1031", "gfx10", "gfxa030", "gfx1031x", "gfx1031;gfx1100", ",", "gfx942," * 65]
        bad_lists += ["gfx942:", "gfx942:units=0", "gfx942:lds=", "gfx942:colour=red"]
        for name, value in [("STANDIN_ROOT", "/absent"), *(("STANDIN_GPUS", bad) for bad in bad_lists)]:
            with self.subTest(value):
                ran = self.cat("/dev/kfd", **{name: value})
                self.assertEqual((ran.returncode, ran.stderr[:9]), (2, "standin: "))
