import os

import pytest
import snakemake.shell  # noqa: F401  It keeps the stdout of its first import, and that of `capsys` has no file behind it.

# Test workers already fill the cores.
os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"

import tiny


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A folder that all test workers see, for what is too slow to make twice."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture
def workshop(tmp_path, monkeypatch):
    """An empty current directory, with generated images in it and a data cache and outputs of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EQUALBITS_DATA", str(tmp_path / "cache"))
    monkeypatch.setattr("equalbits.paths.outputs", lambda: tmp_path / "outputs")
    tiny.save_images(tmp_path / "images.npz")
    return tmp_path
