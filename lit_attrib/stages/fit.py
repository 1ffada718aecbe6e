"""Train the full model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import seed_everything

from lit_attrib.capture.hooks import overrides
from lit_attrib.isolation import quiet_lightning, seeded
from lit_attrib.stages.state import Run


def fit(run: Run) -> None:
    seed_everything(run.config.seed, verbose=False)
    run.module = run.make_module()
    with quiet_lightning(), _split_as_for_the_bank(run.data):
        trainer = run.trainer()
        trainer.fit(run.module, datamodule=run.data)
        run.note_metrics(trainer.callback_metrics)
        trainer.save_checkpoint(run.folder / "model.ckpt", weights_only=True)
        if overrides(run.module, "test_step") and overrides(run.data or run.module, "test_dataloader"):
            trainer.test(run.module, datamodule=run.data, verbose=False)
            run.note_metrics(trainer.callback_metrics)


@contextmanager
def _split_as_for_the_bank(data: Any) -> Iterator[None]:
    """The loop runs a datamodule's setup under seed 0, and an unseeded random_split must come out the same here."""
    if data is not None:
        data.setup = seeded(0)(data.setup)
    try:
        yield
    finally:
        if data is not None:
            del data.setup
