"""Fixtures for the tests that need real data, which they find through $COMAP_TEST_DATA."""

import os
import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real test data."""
    folder = os.environ.get("COMAP_TEST_DATA")
    if not folder:
        pytest.skip("needs real data: set COMAP_TEST_DATA")
    return Path(folder)


@pytest.fixture(scope="session")
def alfworld_data(shared_data, tmp_path_factory):
    """A data folder that holds all the real ALFWorld games."""
    folder = tmp_path_factory.mktemp("alfworld")
    with tarfile.open(shared_data / "alfworld" / "alfworld-games.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder
