import os

import pytest

from tests.cluster.private_slurm import private_slurm, why_slurm_cannot_run


@pytest.fixture(scope="module")
def slurm():
    if reason := why_slurm_cannot_run():
        stop = pytest.fail if os.environ.get("GUARDEVAL_REQUIRE_SLURM") else pytest.skip
        stop(f"Slurm {reason}")
    with private_slurm() as running:
        yield running
