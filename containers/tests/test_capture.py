"""scripts/capture.py, run round real programs."""

import json
import os
import subprocess
import sys

from scratch import CONTAINERS, ScratchCase

CAPTURE = CONTAINERS.parent / "scripts" / "capture.py"


class CaptureTest(ScratchCase):
    def capture(self, *arguments, **variables):
        env = {
            **os.environ,
            "GFXMATRIX_SYSROOT": str(self.root / "machine"),
            "PYTHONPATH": str(self.root / "site-packages"),
            **variables,
        }
        ran = subprocess.run(
            [sys.executable, CAPTURE, *arguments], cwd=self.root, env=env, capture_output=True, text=True
        )
        self.assertEqual(ran.returncode, 0, ran.stderr)
        self.assertLess(len(ran.stdout), 65_536)
        self.text = ran.stdout
        return json.loads(ran.stdout.strip().strip("`")[len("json") :])

    def install(self, name, version, requires="", url=None):
        folder = f"site-packages/{name}-{version}.dist-info"
        self.write(f"{folder}/METADATA", f"Name: {name}\nVersion: {version}\n{requires}")
        self.write(f"{folder}/INSTALLER", "pip\n")
        self.write(f"site-packages/{name}.py")
        if url:
            self.write(f"{folder}/direct_url.json", json.dumps(url))

    def test_a_crash_is_recorded_with_its_script_packages_and_machine(self):
        self.install("app", "1.0", "Requires-Dist: base\nRequires-Dist: idle; extra == 'x'\n")
        git = {"url": "https://github.com/a/base", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
        self.install("base", "2.0", url=git)
        self.install("idle", "3.0")
        node = "simd_count 8\ngfx_target_version 90010\nfw_version 78\nlocation_id 768\n"
        self.write("machine/sys/class/kfd/kfd/topology/nodes/0/properties", "simd_count 0\n")
        self.write("machine/sys/class/kfd/kfd/topology/nodes/1/properties", node)
        self.write("machine/sys/bus/pci/drivers/amdgpu/0000:03:00.0/product_name", "Instinct MI210\n")
        self.write("machine/sys/module/amdgpu/version", "6.16.13\n")
        self.write("machine/opt/rocm/.info/version", "6.4.1-83\n")
        self.write("r.py", "import os, app\nprint('going')\nos.abort()\n")
        found = self.capture("--image", "a/b:1", "--", "env", "QD_ARCH=cpu", sys.executable, "r.py")
        self.assertEqual(found["ending"]["signal"], "SIGABRT")
        self.assertEqual(found["output"][:2], ["going", "Fatal Python error: Aborted"])
        self.assertEqual(found["script"]["lines"], ["import os, app", "print('going')", "os.abort()"])
        self.assertEqual((found["imported"], found["dependencies"]), (["app"], ["base"]))
        self.assertEqual(found["packages"]["base"], "2.0 from git+https://github.com/a/base@abc")
        self.assertEqual(found["packages"]["idle"], "3.0 from pip")
        self.assertEqual(found["env"]["QD_ARCH"], "cpu")
        self.assertEqual(found["gpus"], [{"target": "gfx90a", "product": "Instinct MI210", "firmware": "78"}])
        self.assertEqual(
            [found["system"][key] for key in ("driver", "rocm", "image")], ["6.16.13", "6.4.1", "a/b:1"]
        )

    def test_what_is_visibly_wrong_is_pointed_out_also_behind_a_shell(self):
        self.install("torch", "2.9.1+cu128")
        self.install("torchaudio", "2.9.1+rocm6.4")
        copies = [self.library(f"{major}/libamdhip64.so.{major}") for major in (6, 7)]
        self.write("r.py", f"import ctypes, os\n[ctypes.CDLL(path) for path in {copies}]\nos.abort()\n")
        found = self.capture("--", "sh", "-c", f"{sys.executable} r.py")
        self.assertEqual([library["version"] for library in found["libraries"]], ["6", "7"])
        for part in ["two copies", "is a CUDA build", "from different builds"]:
            self.assertIn(part, " ".join(found["noticed"]))

    def test_runtimes_in_two_processes_and_matching_builds_are_fine(self):
        self.install("torch", "2.9.1+rocm7.2.0.lw.git7e1940d4")
        self.install("torchaudio", "2.9.0+rocm7.2.0.gite3c6ee2b")
        load = f"{sys.executable} -c 'import ctypes, sys; ctypes.CDLL(sys.argv[1])'"
        lines = [f"{load} {self.library(f'{major}/libamdhip64.so.{major}')}" for major in (6, 7)]
        found = self.capture("--", "sh", "-c", "; ".join(lines))
        self.assertEqual((len(found["libraries"]), found.get("noticed")), (2, None))

    def test_nothing_private_is_printed_and_code_stays_code(self):
        self.install("app", "1.0", url={"url": "https://me:pw-of-url@wheels.example.org/app.whl"})
        private = [
            "/home/marigold/x.py",
            "LD=/a:/home/marigold/lib",
            "marigold is here",
            "mail to a.b@example.org",
            "from 192.168.7.9:80",
            "hf_" + "aB3" * 11,
            "password: hunter2222",
        ]
        code = "tokens = token_count(x @ w.T)\nversion = '7.2.4.0'"
        source = (
            f"import app, os\nAPI_KEY = 'in-the-script'\nprint(os.environ['MY_TOKEN'], *{private}, sep='\\n')"
        )
        self.write("r.py", f"{source}\n{code}\n")
        command = [sys.executable, "r.py", "--api-key", "on-the-line"]
        found = self.capture("--", *command, MY_TOKEN="in-the-env", VLLM_API_KEY="k1", LOGNAME="marigold")
        for part in [
            "marigold",
            "example.org",
            "192.168",
            "aB3",
            "hunter",
            "in-the-",
            "on-the-line",
            "pw-of-url",
            'k1"',
        ]:
            self.assertNotIn(part, self.text)
        self.assertIn("~/x.py", found["output"])
        self.assertEqual(found["script"]["lines"][-2:], code.split("\n"))

    def test_a_flood_fits_one_comment_and_keeps_its_first_error_and_its_end(self):
        flood = "for n in range(5000): print('HIP error: early' if n == 900 else f'{n} ' + 'é ' * 40)"
        found = self.capture("--", sys.executable, "-c", flood)
        self.assertIn("HIP error: early", found["output"])
        self.assertTrue(found["output"][-1].startswith("4999 "))
        found = self.capture("--", sys.executable, "-c", "for n in range(500): print(n, 'é' * 9000)")
        self.assertIn("the start of output", found["left_out"])

    def test_a_hang_is_stopped_and_a_missing_program_is_named(self):
        self.assertTrue(self.capture("--timeout", "0.2", "--", "sleep", "600")["ending"]["hung"])
        ran = subprocess.run(
            [sys.executable, CAPTURE, "--", "no-such-program"], capture_output=True, text=True
        )
        self.assertEqual((ran.returncode, ran.stdout), (2, ""))
        self.assertIn("cannot run no-such-program", ran.stderr)
