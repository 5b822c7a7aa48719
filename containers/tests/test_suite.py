"""The pure parts of running a suite: the JUnit reader, and the search for the test that upsets another."""

import os
import random
import sys
import tempfile
import unittest

sys.path.insert(0, os.path.join(os.path.dirname(__file__), "..", "worker"))
import junit
import recheck

REPORT = """<?xml version="1.0" encoding="UTF-8"?>
<testsuites><testsuite name="outer"><testsuite name="inner">
  <testcase name="plain"/>
  <testcase classname="c" name="ctest" status="fail"><failure message="Timeout"/></testcase>
  <testcase classname="c" name="gtest" status="run" result="skipped"/>
  <testcase classname="c" name="xfail"><skipped type="pytest.xfail" message="known"/></testcase>
  <testcase classname="c" name="é"><flakyFailure message="once" type="Oops"/></testcase>
  <testcase classname="c" name="both"><skipped/><error>in teardown</error></testcase>
  <error message="the suite's own"/>
</testsuite></testsuite></testsuites>
"""
ENDS = [
    ("inner::plain", "pass"),
    ("c::ctest", "timeout"),
    ("c::gtest", "skipped"),
    ("c::xfail", "xfail"),
    ("c::é", "flaky"),
    ("c::both", "fail"),
    ("inner", "fail"),
]


def read(content):
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        return [(end["id"], end["outcome"]) for end in junit.read(file.name)]


class JUnit(unittest.TestCase):
    def test_each_runners_way_to_end_a_test_is_read_in_any_encoding(self):
        for encoding in ("UTF-8", "UTF-16", "ISO-8859-1"):
            text = REPORT.replace("UTF-8", encoding).replace("\n", "\r\n")
            self.assertEqual(read(text.encode(encoding)), ENDS, encoding)
        self.assertEqual(read(b"\n" + REPORT.encode().replace(b"once", b"\x1b[0m\xff\x00")), ENDS)

    def test_what_is_no_report_is_refused_with_its_cause(self):
        laughs = b'<!DOCTYPE a [<!-- <test --><!ENTITY b "c">]><testsuite>&b;</testsuite>'
        for content, cause in [(b"", "no element"), (b"<html/>", "<html>"), (laughs, "entities")]:
            self.assertRaisesRegex(ValueError, cause, read, content)

    def test_a_mutated_report_is_read_or_refused(self):
        chance, outcomes = random.Random(14), set()
        for _ in range(2000):
            content = bytearray(REPORT.encode())
            at = chance.randrange(len(content))
            content[at : at + chance.randrange(8)] = bytes(
                chance.choices(b'<>/"&\0\xff a', k=chance.randrange(3))
            )
            try:
                outcomes.add(len(read(content)) > 0)
            except ValueError:
                outcomes.add("refused")
        self.assertLessEqual({True, "refused"}, outcomes)


class Recheck(unittest.TestCase):
    BEFORE = tuple(f"t{number}" for number in range(40))

    def recheck(self, fails):
        return recheck.recheck(
            "victim", list(self.BEFORE), [], lambda tests, all_files: not fails(tests, all_files)
        )

    def test_the_test_that_upsets_another_is_named(self):
        for culprit in self.BEFORE:
            self.assertEqual(self.recheck(lambda tests, _, name=culprit: name in tests), ("passes", culprit))

    def test_no_test_is_named_where_it_takes_two_or_an_import(self):
        self.assertEqual(self.recheck(lambda tests, _: {"t3", "t30"} <= set(tests)), ("passes", None))
        self.assertEqual(self.recheck(lambda _, all_files: all_files), ("passes", None))

    def test_chance_seldom_names_a_test(self):
        chance = random.Random(14)
        found = [self.recheck(lambda *_: chance.random() < 0.5) for _ in range(2000)]
        self.assertLess(sum(after is not None for _, after in found), 4)
