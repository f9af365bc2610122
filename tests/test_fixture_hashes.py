"""The version 1 fixtures were written by the released code and must never be regenerated."""

import hashlib
from pathlib import Path

FIXTURES = Path(__file__).parent / "fixtures"


def test_version_1_fixtures_are_unchanged():
    lines = (FIXTURES / "SHA256SUMS").read_text("utf-8").splitlines()
    expected = {name: digest for digest, name in map(str.split, lines)}
    assert {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in FIXTURES.glob("v1-*")} == expected
