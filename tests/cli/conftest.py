import pytest


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch, one_thread):
    monkeypatch.chdir(tmp_path)
