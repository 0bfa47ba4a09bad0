from importlib.util import find_spec

import pytest

# `.ci/run` installs PyTorch, so there these tests always run.
collect_ignore_glob = [] if find_spec("torch") else ["test_*.py"]


@pytest.fixture
def slice_apply():
    from lumagrid import nn

    return nn.slice_apply
