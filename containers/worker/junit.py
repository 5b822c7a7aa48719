"""Reads the JUnit XML that any test runner writes."""

from __future__ import annotations

import os
import re
from typing import Iterator
from xml.etree import ElementTree

from pytest_launch import TestEnd, test_end

MAX_BYTES = 256 << 20
TEXT_CHARS = 1500
# CTest and GoogleTest say so in an attribute.
NOT_RUN = ("notrun", "disabled", "skipped", "suppressed")
# Surefire's and nextest's record of a failed attempt before a pass.
FLAKY = ("flakyFailure", "flakyError")


def read(path: str) -> list[TestEnd]:
    """Raises ValueError with the cause."""
    if not os.path.isfile(path) or os.path.getsize(path) > MAX_BYTES:
        raise ValueError(f"it is no plain file of up to {MAX_BYTES >> 20} MiB")
    try:
        with open(path, "rb") as file:
            content = file.read()
        if re.search(rb"<!DOCTYPE[^>]*\[", content.replace(b"\0", b"")):
            raise ValueError("it defines its own entities or elements, which no test runner needs")
        if b"\0" not in content[:4]:
            # Runners copy a test's colour codes and stray bytes into the file, where XML forbids them.
            content = re.sub(rb"\x1b\[[\d;]*m|[\0-\x08\x0b\x0c\x0e-\x1f]", b"", content).lstrip()
            if not re.match(rb"<\?xml[^>]*encoding=.(?!utf-?8)", content, re.IGNORECASE):
                content = content.decode(errors="replace").encode()
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, LookupError, OSError) as error:
        raise ValueError(str(error)) from None
    if _tag(root) not in ("testsuites", "testsuite"):
        raise ValueError(f"it starts with <{_tag(root)[:40]}>, not with <testsuites> or <testsuite>")
    return [end for suite in root.iter() if _tag(suite).startswith("testsuite") for end in _ends(suite)]


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _ends(suite: ElementTree.Element) -> Iterator[TestEnd]:
    for case in suite:
        if _tag(case) == "testcase":
            name, group = case.get("name", ""), case.get("classname") or suite.get("name", "")
            yield _end(name if group in ("", name) else f"{group}::{name}", case)
        elif _tag(case) in ("error", "failure"):
            yield _failure(suite.get("name") or "suite", "fail", case, "")


def _end(test: str, case: ElementTree.Element) -> TestEnd:
    parts = {_tag(part): part for part in reversed(case)}
    output = "".join(parts[tag].text or "" for tag in ("system-out", "system-err") if tag in parts)
    for tag in ("failure", "error"):
        if tag in parts:
            return _failure(test, "fail", parts[tag], output)
    states = {case.get("status", "").lower(), case.get("result", "").lower()}
    if states & {"fail", "failed", "failure", "error"}:
        return test_end(test, "fail", output=output[-TEXT_CHARS:])
    if "skipped" in parts:
        outcome = "xfail" if parts["skipped"].get("type") == "pytest.xfail" else "skipped"
        return test_end(test, outcome, message=parts["skipped"].get("message", "")[:300])
    if states.intersection(NOT_RUN):
        return test_end(test, "skipped")
    flakes = [parts[tag] for tag in FLAKY if tag in parts]
    return _failure(test, "flaky", flakes[0], output) if flakes else test_end(test, "pass")


def _failure(test: str, outcome: str, part: ElementTree.Element, output: str) -> TestEnd:
    message = (part.get("message") or part.text or "").strip()[:TEXT_CHARS]
    # CTest's words for a test that it stopped, or that a signal did.
    outcome = {"Timeout": "timeout", "SEGFAULT": "crash", "Subprocess aborted": "crash"}.get(message, outcome)
    return test_end(test, outcome, None, part.get("type") or None, message, output[-TEXT_CHARS:])
