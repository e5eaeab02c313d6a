import dataclasses

import hypothesis
import pytest

from tfadv.cli import main, quiet

quiet.import_tensorflow()

import tensorflow as tf  # noqa: E402

from tests.support import QUICK, write_pictures  # noqa: E402

_cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(_cpu, [tf.config.LogicalDeviceConfiguration()] * 4)
hypothesis.settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")


@dataclasses.dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, with flags as keywords, and checks its exit status."""

    def run(mode, *arguments, status=0, **flags):
        capsys.readouterr()
        code = main.run([f"--mode={mode}", *arguments, *(f"--{k}={v}" for k, v in flags.items())])
        outcome = Outcome(code, *capsys.readouterr())
        assert code == status, outcome.err
        return outcome

    return run


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("pictures"))


@pytest.fixture(scope="session")
def trained(pictures, tmp_path_factory):
    """A finished PGD run on `pictures`."""
    run = tmp_path_factory.mktemp("trained")
    flags = [f"--dataset={pictures}", f"--run_dir={run}", "--steps=60", *QUICK]
    assert main.run(["--mode=finetune", *flags]) == 0
    return run
