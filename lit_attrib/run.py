"""`python -m lit_attrib.run +experiment=NAME [overrides]`"""

import logging
import os
import sys
import warnings
from pathlib import Path

import hydra
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from lit_attrib.exceptions import InputError, RetrainError

_PACKAGE = Path(__file__).resolve().parent
# conf/ is inside the installed package, and beside it in a checkout.
CONFIGS = _PACKAGE / "conf" if (_PACKAGE / "conf" / "config.yaml").exists() else _PACKAGE.parent / "conf"


@hydra.main(config_path=str(CONFIGS), config_name="config", version_base="1.3")
def main(config: DictConfig) -> None:
    # Imported late, so that --help and a mistyped override do not wait for torch.
    from lightning.fabric.utilities.exceptions import MisconfigurationException

    from lit_attrib.reports.summary import print_summary
    from lit_attrib.stages.sequence import run_stages

    log = logging.getLogger("lit_attrib")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [logging.StreamHandler()], False
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"  # without the line that raised it
    try:
        run = run_stages(config)
    except (InputError, RetrainError, MisconfigurationException, OmegaConfBaseException, OSError) as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    print_summary(run.results, run.folder)


if __name__ == "__main__":
    main()
