import pytest


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch, one_thread):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("fastcal._cli._read._BLOCK_SIZE", 1000)
