"""findings.md, and what reaches a logger that can show nothing but numbers."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import CSVLogger, Logger
from markdown import markdown
from sklearn.metrics import accuracy_score

from lit_attrib import CalibrationMonitor, ClassificationMonitor, Diagnostics, audit, blame, compare, prediction_table
from tests.callbacks.helpers import overconfident, rows, validate
from tests.run.test_run import OWN, results
from tests.toys import QUIET, Blobs, Toy, loader, make_loop, trained

pytestmark = pytest.mark.usefixtures("no_pictures")
Z, Y = overconfident(200, factor=4)


def findings(folder):
    return Path(folder, "findings.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("with_logger", [False, True])
def test_callbacks_that_share_a_pass_share_its_findings(with_logger):
    monitors = [ClassificationMonitor(dirpath="out"), CalibrationMonitor(dirpath="out")]
    validate(monitors, rows(Z, Y), logger=with_logger and CSVLogger("csv"))
    text = findings("out/val_epoch000_step0")
    assert f"Accuracy is {accuracy_score(Y, Z.argmax(1)):.1%}" in text and "The model is over-confident" in text


def test_every_pass_that_draws_has_them():
    Trainer(callbacks=[Diagnostics(every_n_epochs=2)], max_epochs=3, **QUIET).fit(Toy(), Blobs())
    assert sorted(path.parent.name[:12] for path in Path().rglob("findings.md")) == ["val_epoch001", "val_epoch002"]


def test_a_pass_with_no_usable_row_says_why():
    with pytest.warns(UserWarning, match="NaN"):
        validate(Diagnostics(), rows(Z * torch.nan, Y))
    assert "200 rows have a NaN or infinite logit" in findings("diagnostics/val_epoch000_step0")


def test_class_names_stay_text():
    table = prediction_table(Z, Y, class_names=["*a*", "[b](c)", "`d`\n# e", "__f__"])
    page = markdown(findings(Diagnostics().report(table).folder))
    assert "*a*" in page and not any(tag in page for tag in ("<em>", "<a ", "<code>")) and page.count("<h1>") == 1


def test_a_comparison_a_blame_and_an_audit_have_them():
    compared = compare(prediction_table(Z, Y), prediction_table(Z / 4, Y))
    assert f"{compared.nll.b:.4f} for B: B is better" in findings(compared.save("comparison"))
    blamed = blame(trained(Toy(), loader()), loader(), loader(40, seed=1), attributor="grad_dot")
    assert f"most to blame are at index {blamed.ranking['index'][0]}," in findings(blamed.save("blame"))
    audited = audit(make_loop(num_subsets=6).run(), Toy(), loader(), loader(40, seed=1), devices=1)
    doubted = (audited.train["p_wrong"] > 0.5).sum()
    assert f"doubt the labels of {doubted} of " in findings(audited.save("audit")) and "The 40 queries" in findings(
        "audit"
    )


def test_a_run_gathers_them_and_a_plain_logger_gets_its_lds(run):
    run(f"{OWN} attributor=grad_dot logger=csv output_dir=out")
    found, text = results(), findings("out")
    assert f"has an LDS of {found['lds']['grad_dot']['mean']:.3f}" in text
    assert f"Accuracy is {found['metrics']['val_classification/accuracy']:.1%}" in text
    logged = pd.read_csv("out/csv/metrics.csv")["lds/grad_dot"].dropna()
    assert logged.tolist() == pytest.approx([found["lds"]["grad_dot"]["mean"]])
    run(f"{OWN} stages=fit callbacks=none logger=none output_dir=bare")
    assert "Nothing was measured" in findings("bare")


class Service(Logger):
    """Like that of Weights & Biases, it has one folder for all runs."""

    name, save_dir = "project", "logs"

    def __init__(self, run):
        super().__init__()
        self.run = run

    @property
    def version(self):
        return self.run

    def log_metrics(self, metrics, step=None):
        pass

    def log_hyperparams(self, params):
        pass


def test_runs_of_a_logger_with_one_folder_get_a_folder_each():
    for version in ("first", 0):
        validate(ClassificationMonitor(), rows(Z, Y), logger=Service(version))
    folders = {path.parent.as_posix() for path in Path().rglob("val_*")}
    assert folders == {"logs/project/first/diagnostics", "logs/project/version_0/diagnostics"}


def test_a_logger_that_fails_costs_no_file():
    class WandbLogger(Service):
        def log_table(self, *args, **kwargs):
            raise ConnectionError("The service is down.")

    with pytest.warns(UserWarning, match="still in the files.*service is down"):
        validate(ClassificationMonitor(dirpath="out"), rows(Z, Y), logger=WandbLogger("run"))
    assert "Accuracy" in findings("out/val_epoch000_step0") and list(Path("out").glob("*/*per_class.csv"))
