"""The deliberate bugs are patches, which a change of the sources may outdate."""

import pytest

from tests.chaos import bugs as chaos
from tests.chaos.mutants import ROOT, edited_files
from tests.simulation import bugs as simulation

pytestmark = pytest.mark.any_version


def test_every_deliberate_bug_still_applies():
    for bug in chaos.BUGS + simulation.BUGS:
        for path, text in edited_files(bug, ROOT).items():
            assert text != (ROOT / path).read_text(), bug.name
