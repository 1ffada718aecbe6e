"""Train the full model."""

from lightning.pytorch import seed_everything

from lit_attrib.capture.hooks import overrides
from lit_attrib.capture.isolation import quiet_lightning
from lit_attrib.stages.state import Run


def fit(run: Run) -> None:
    seed_everything(run.config.seed, verbose=False)
    run.module = run.make_module()
    with quiet_lightning():
        trainer = run.trainer()
        trainer.fit(run.module, datamodule=run.data)
        run.note_metrics(trainer.callback_metrics)
        trainer.save_checkpoint(run.folder / "model.ckpt", weights_only=True)
        if overrides(run.module, "test_step") and overrides(run.data or run.module, "test_dataloader"):
            trainer.test(run.module, datamodule=run.data, verbose=False)
            run.note_metrics(trainer.callback_metrics)
