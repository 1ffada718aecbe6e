"""One fitted BERT on RTE, judged on kronfluence's published ground truth: 100 half-size subsets x 5 runs.

    python benchmarks/rte.py --data DIR [METHOD ...]

DIR holds rte/{train,dev}.csv.gz, and rte-lds/lds.npz with the `masks` and `margins` of kronfluence's examples/glue.
The fit follows kronfluence's recipe, in bfloat16. A processor without instructions for that needs --float32. The fit
and each method's scores are kept in --folder.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningModule, Trainer, seed_everything
from measuring import QUIET
from safetensors.torch import load_model, save_model
from scipy.stats import spearmanr
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import lit_attrib

BERT, ROWS, LENGTH, BATCH = "google-bert/bert-base-cased", 2432, 128, 32


class Bert(LightningModule):
    def __init__(self, bfloat16: bool) -> None:
        super().__init__()
        self.autocasts = bfloat16
        self.model = AutoModelForSequenceClassification.from_pretrained(BERT, num_labels=2).train()

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.autocasts):
            logits = self.model(**{name: part for name, part in batch.items() if name != "labels"}).logits
        return F.cross_entropy(logits.float(), batch["labels"])

    def validation_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        return self.training_step(batch, batch_idx)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), 2e-5, weight_decay=0.01, fused=True)


class PackedBert(Bert):
    """Fits as `Bert` does, in half the time: samples share the rows of a batch, and attend only to themselves."""

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        bert, owners = self.model.bert, batch["owners"]
        inputs = {name: batch[name] for name in ("input_ids", "token_type_ids", "position_ids")}
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.autocasts):
            hidden = bert(**inputs, attention_mask=owners[:, None, :, None] == owners[:, None, None]).last_hidden_state
            firsts = (batch["position_ids"] == 0) & (owners > 0)
            logits = self.model.classifier(self.model.dropout(bert.pooler(hidden[firsts][:, None])))
        return F.cross_entropy(logits.float(), batch["labels"][owners[firsts] - 1])


def packed(samples: list[dict[str, Any]]) -> dict[str, Tensor]:
    """The longest first, each into the first row that has room. `owners` counts the samples from 1."""
    rows: list[list[tuple[int, ...]]] = []
    for owner, sample in sorted(enumerate(samples, 1), key=lambda pair: -len(pair[1]["input_ids"])):
        pairs = zip(sample["input_ids"], sample["token_type_ids"], strict=True)
        tokens = [(*pair, position, owner) for position, pair in enumerate(pairs)]
        if (row := next((row for row in rows if len(row) + len(tokens) <= LENGTH), None)) is None:
            rows.append(row := [])
        row += tokens
    parts = pad_sequence(list(map(torch.tensor, rows)), batch_first=True).unbind(dim=2)
    batch = dict(zip(("input_ids", "token_type_ids", "position_ids", "owners"), parts, strict=True))
    return batch | {"labels": torch.tensor([sample["labels"] for sample in samples])}


class Pairs:
    def __init__(self, frame: pd.DataFrame) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(BERT)
        self.rows = [
            {**self.tokenizer(row.sentence1, row.sentence2, truncation=True, max_length=LENGTH), "labels": row.label}
            for row in frame.itertuples()
        ]
        self.lengths = torch.tensor([len(row["input_ids"]) for row in self.rows])

    def padded(self, rows: list[dict[str, Any]]) -> dict[str, Tensor]:
        return dict(self.tokenizer.pad(rows, return_tensors="pt", pad_to_multiple_of=8))

    def by_length(self) -> DataLoader:
        return DataLoader([self.rows[row] for row in self.lengths.argsort(stable=True)], 14, collate_fn=self.padded)

    def places(self) -> Tensor:
        """Of each row in `by_length`."""
        return self.lengths.argsort(stable=True).argsort()


def fitted(train: Pairs, path: Path, bfloat16: bool) -> Bert:
    seed_everything(0, verbose=False)
    if not path.exists():
        module, start = PackedBert(bfloat16), time.perf_counter()
        loader = DataLoader(train.rows, BATCH, shuffle=True, collate_fn=packed)
        Trainer(max_epochs=3, limit_val_batches=0, **QUIET).fit(module, loader)
        save_model(module, str(path))
        print(f"The fit took {time.perf_counter() - start:.0f} s.", flush=True)
    load_model(module := Bert(bfloat16), path)
    return module.eval().bfloat16() if bfloat16 else module.eval()


def tf_idf(train: pd.DataFrame, queries: pd.DataFrame) -> np.ndarray:
    """The squared cosine, signed by whether the labels agree."""
    of_train, of_queries = (frame["sentence1"] + " " + frame["sentence2"] for frame in (train, queries))
    words = TfidfVectorizer().fit(of_train)
    cosines = (words.transform(of_train) @ words.transform(of_queries).T).toarray()
    return cosines**2 * np.where(train["label"].to_numpy()[:, None] == queries["label"].to_numpy(), 1, -1)


def lds(scores: np.ndarray, truth: Any) -> str:
    pairs = zip((truth["masks"] @ scores).T, truth["margins"].T, strict=True)
    each = np.array([spearmanr(predicted, real).statistic for predicted, real in pairs])
    return f"LDS {each.mean():.3f} +- {1.96 * each.std() / len(each) ** 0.5:.3f}"


def main(options: argparse.Namespace) -> None:
    frames = [pd.read_csv(options.data / "rte" / f"{split}.csv.gz")[:ROWS] for split in ("train", "dev")]
    (train, queries), truth = map(Pairs, frames), np.load(options.data / "rte-lds" / "lds.npz")
    options.folder.mkdir(parents=True, exist_ok=True)
    print(f"TF-IDF: {lds(tf_idf(*frames), truth)}", flush=True)
    module = fitted(train, options.folder / "bert.safetensors", not options.float32)
    for method in options.methods:
        if not (path := options.folder / f"{method}.safetensors").exists():
            lit_attrib.attribute(method, module, train.by_length(), queries.by_length(), path=path)
        scores = lit_attrib.load_scores(path)
        values = scores.values[train.places()][:, queries.places()].double().numpy()
        cost = f"{scores.details['seconds']:.0f} s, {scores.details['peak_megabytes']:.0f} MB"
        print(f"{method}: {lds(values, truth)}, {cost}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("methods", nargs="*", default=["auto"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--folder", type=Path, default=Path("runs/benchmarks/rte"))
    parser.add_argument("--float32", action="store_true")
    main(parser.parse_args())
