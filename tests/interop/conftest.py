import pytest

from harness import Sandbox


@pytest.fixture(name="sandbox")
def create_sandbox(tmp_path):
    with Sandbox(tmp_path) as sandbox:
        yield sandbox
