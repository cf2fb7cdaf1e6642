import sys

from support import SDK, run


def test_no_public_name_or_signature_is_removed_changed_or_unrecorded():
    recorded = set((SDK / "tests/public_api.txt").read_text().splitlines())
    actual = set(run(sys.executable, SDK / "tools/public_api.py").stdout.splitlines())
    assert sorted(recorded - actual) == [], "released names can only be added to"
    assert sorted(actual - recorded) == [], "add these to tests/public_api.txt"
