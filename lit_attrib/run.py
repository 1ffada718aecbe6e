"""`python -m lit_attrib.run +experiment=NAME [overrides]`"""

import logging
import os
import sys
import warnings
from pathlib import Path

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from lit_attrib.exceptions import PACKAGE_LINE, InputError, RetrainError

_PACKAGE = Path(__file__).resolve().parent
# conf/ is inside the installed package, and beside it in a checkout.
CONFIGS = _PACKAGE / "conf" if (_PACKAGE / "conf" / "config.yaml").exists() else _PACKAGE.parent / "conf"
_MISTAKES = (InputError, RetrainError, HydraException, OmegaConfBaseException, YAMLError, OSError)
_FULL_ERROR = "HYDRA_FULL_ERROR"


def main() -> None:
    """Run the command line. A user's mistake ends in one message, with no traceback."""
    log = logging.getLogger("lit_attrib")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [logging.StreamHandler()], False
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"  # without the line that raised it
    traceback_wanted = os.environ.get(_FULL_ERROR) == "1"
    os.environ[_FULL_ERROR] = "1"  # or Hydra would print errors itself, a broken YAML file's with a traceback
    try:
        _run()
    except _MISTAKES as error:
        if traceback_wanted:
            raise
        sys.exit(f"Error: {error}" + (f"\n{PACKAGE_LINE}" if "@experiment." in str(error) else ""))
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        if not traceback_wanted:
            del os.environ[_FULL_ERROR]


@hydra.main(config_path=str(CONFIGS), config_name="config", version_base="1.3")
def _run(config: DictConfig) -> None:
    # Imported late, so that --help and a mistyped override do not wait for torch.
    from lightning.fabric.utilities.exceptions import MisconfigurationException

    from lit_attrib.reports.summary import print_summary
    from lit_attrib.stages.sequence import run_stages

    try:
        run = run_stages(config)
    except MisconfigurationException as error:
        raise InputError(str(error)) from error
    print_summary(run.results, run.tables, run.folder)


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    main()
