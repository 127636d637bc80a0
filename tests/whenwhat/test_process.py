import os

import pytest

SETTING = "XLA_PYTHON_CLIENT_PREALLOCATE"


@pytest.mark.parametrize(
    ("arguments", "given", "expected"),
    [
        (["evaluate", "absent"], None, "false"),
        (["evaluate", "absent"], "true", "true"),
        (["train", "--config=absent"], None, None),
    ],
)
def test_only_training_preallocates_a_gpu(arguments, given, expected, cli, monkeypatch):
    monkeypatch.setenv(SETTING, given or "")  # so that it is restored afterwards
    if not given:
        monkeypatch.delenv(SETTING)
    cli(*arguments, fails=True)
    assert os.environ.get(SETTING) == expected
