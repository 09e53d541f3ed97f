"""System tests: the real program between real PostgreSQL servers."""

import pytest

pytest.register_assert_rewrite("tests.system.steps", "tests.system.bank")
