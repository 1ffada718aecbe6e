"""Edits, gains, blames, audits and decisions that a release stored still open, and can still be drawn."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from torch.utils.data import TensorDataset

from lit_attrib import Audit, Blame, Decision, Edits, Gain, PredictionTable
from lit_attrib.storage.stored import WORST, StoredResult

STORED = Path(__file__).with_name("stored") / "causes"
REGRESSION = STORED.with_name("regression")


def bright_pixels(size, wrong=0, start=0):
    """One of the first three pixels shows the class, and the first `wrong` labels do not."""
    true, numbers = torch.arange(size) % 3, torch.arange(start, start + size)
    pixels = torch.eye(16)[true] + (numbers[:, None] * torch.arange(3, 19) ** 2 % 127) / 512
    return TensorDataset(pixels.view(-1, 1, 4, 4), (true + (torch.arange(size) < wrong)) % 3)


def test_edits_apply_to_their_dataset_and_keep_their_findings():
    edits = Edits.load(STORED / "curation")
    assert [int(label) for _, label in edits.apply(bright_pixels(36, 3))] == [0, 1, 2] * 12
    assert (edits.policy, len(edits.trials), len(edits.chosen_on)) == ("relabel", 4, 6)
    assert (edits.report("again") / "curation_suspects.html").read_text().count("<img") == 24


def test_a_gain_a_blame_and_an_audit(no_pictures):
    gain, blame, audit = Gain.load(STORED / "gain"), Blame.load(STORED / "blame"), Audit.load(STORED / "audit")
    assert gain.helped and gain.after == pytest.approx(gain.runs.query("data == 'after'")["nll"].mean())
    assert blame.ranking["score"].tolist() == pytest.approx(blame.scores.values.sum(1).sort().values.tolist(), abs=1e-5)
    assert blame.proof["removed"].tolist() == [0, 2, 2] and set(audit.train["index"][:3]) == {0, 1, 2}
    for result, table, rows in [(gain, "gain_measures", 3), (blame, "blame_proof", 3), (audit, "audit_train", 36)]:
        assert len(pd.read_csv(result.save("again") / f"{table}.csv")) == rows


def test_a_decision():
    decision, logits = Decision.load(STORED / "decision.json"), torch.tensor([[-3.0], [-2.0], [2.0]])
    torch.testing.assert_close(decision(logits), (logits / 2 + 0.5).sigmoid())
    assert decision.decide(logits).tolist() == [0, 1, 1]


def test_a_regressions_table_and_its_worst_errors():
    table, worst = PredictionTable.load(REGRESSION / "predictions.safetensors"), StoredResult.read(WORST, REGRESSION)
    assert table.kind == "regression" and table.to_frame()["error"].tolist() == [0, 0.5, -2, 1]
    assert worst.tables["errors"]["index"].tolist() == [2, 3, 1, 0]
