"""Finding and fixing wrong labels, beside cleanlab.

    python benchmarks/curation.py quality --data DIR [--only cifar-worst-mlp ...]
    python benchmarks/curation.py clean time scale monitor_cost promises useless
    python benchmarks/curation.py monitor_text --data DIR

DIR holds cifar10n/labels.csv.gz (path, clean, aggregate, random1, worst), the images at those paths in
cifar10-jpeg/train-10k.tar.gz and test/<class>/*.jpg in cifar10-jpeg/test.tar.gz, and train.csv.gz and test.csv.gz in
trec/ (text, label) and in adult/ (whose label is income). A backbone's features are computed once, into --features.
cleanlab gets five-fold probabilities from five Trainer fits of the same module, and drops what it flags.
"""

import argparse
import io
import tarfile
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from cleanlab.filter import find_label_issues
from lightning.pytorch import LightningModule, Trainer, seed_everything
from measuring import QUIET
from PIL import Image
from scipy import special, stats
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Subset, TensorDataset

import lit_attrib
from lit_attrib import Edits, SubsetRetrainLoop, calibrate, curate, prediction_table, verify
from lit_attrib.data import MNIST5k
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import quiet_lightning
from lit_attrib.models import CNN
from lit_attrib.models.classifier import Classifier

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
CHOSEN_ON = ("cifar-random1", "cifar-worst", "adult")  # the others had no part in choosing any setting
SEEDS = 10


class Head(LightningModule):
    def __init__(self, features: int, hidden: int, classes: int, lr: float = 1e-3) -> None:
        super().__init__()
        layers = [nn.Linear(features, hidden), nn.ReLU()] if hidden else []
        self.net, self.lr = nn.Sequential(*layers, nn.Linear(hidden or features, classes)), lr

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        return F.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self) -> Any:
        return torch.optim.AdamW(self.parameters(), self.lr)


class Case(NamedTuple):
    make_module: Callable[[], LightningModule]
    train: DataLoader[Any]
    true: np.ndarray
    test: DataLoader[Any] | None = None
    epochs: int = 10

    @property
    def given(self) -> np.ndarray:
        return np.array([int(sample[1]) for sample in self.train.dataset])

    def loop(self, folder: Path, **options: Any) -> SubsetRetrainLoop:
        make_trainer = partial(Trainer, max_epochs=self.epochs)
        return SubsetRetrainLoop(
            self.make_module, self.train, folder / "{recipe}", make_trainer=make_trainer, **options
        )

    def fitted(self, loader: DataLoader[Any], seed: int, **options: Any) -> LightningModule:
        seed_everything(seed, verbose=False)
        module = self.make_module()
        Trainer(max_epochs=self.epochs, **QUIET | options).fit(module, loader)
        return module.eval()


def case_of(x: Any, given: Any, true: Any, test: Any, hidden: int, batch_size: int = 64, lr: float = 1e-3) -> Case:
    def dataset(inputs: Any, labels: Any) -> TensorDataset:
        return TensorDataset(torch.tensor(inputs, dtype=torch.float32), torch.tensor(labels, dtype=torch.int64))

    make_module = partial(Head, x.shape[1], hidden, int(true.max()) + 1, lr)
    train = DataLoader(dataset(x, given), batch_size, shuffle=True)
    return Case(make_module, train, true, test and DataLoader(dataset(*test), 1024))


def planted(labels: np.ndarray, share: float, seed: int = 0) -> np.ndarray:
    rng, classes = np.random.default_rng(seed), labels.max() + 1
    others = (labels + rng.integers(1, classes, len(labels))) % classes
    return np.where(rng.random(len(labels)) < share, others, labels)


def cached(path: Path, compute: Callable[[], dict[str, Any]]) -> Any:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with torch.no_grad():
            np.savez(path, **compute())
    return np.load(path)


def cifar_features(data: Path, paths: list[str]) -> dict[str, Any]:
    from transformers import AutoModel

    backbone = AutoModel.from_pretrained("facebook/dinov2-small").eval()

    def files(name: str) -> dict[str, bytes]:
        with tarfile.open(data / "cifar10-jpeg" / name) as archive:
            return {one.name: archive.extractfile(one).read() for one in archive if one.name.endswith(".jpg")}

    def features(contents: list[bytes]) -> Iterator[Tensor]:
        for start in range(0, len(contents), 50):
            pictures = (Image.open(io.BytesIO(one)).convert("RGB") for one in contents[start : start + 50])
            pixels = np.stack([picture.resize((112, 112), Image.Resampling.BICUBIC) for picture in pictures]) / 255
            pixels = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
            yield backbone(torch.tensor(pixels).float().permute(0, 3, 1, 2)).pooler_output

    train, test = files("train-10k.tar.gz"), dict(sorted(files("test.tar.gz").items()))
    return {
        "train": torch.cat(list(features([train[path] for path in paths]))),
        "test": torch.cat(list(features(list(test.values())))),
        "test_labels": np.unique([Path(name).parent.name for name in test], return_inverse=True)[1],
    }


class Sentences(LightningModule):
    """MiniLM, all of it trained, under a linear head."""

    def __init__(self) -> None:
        from transformers import AutoModel

        super().__init__()
        self.encoder, self.head = AutoModel.from_pretrained(MINILM, add_pooling_layer=False).train(), nn.Linear(384, 6)

    def embed(self, tokens: Any) -> Tensor:
        mask = tokens["attention_mask"][..., None]
        return (self.encoder(**tokens).last_hidden_state * mask).sum(dim=1) / mask.sum(dim=1)

    def forward(self, tokens: Any) -> Tensor:
        return self.head(self.embed(tokens))

    training_step = Head.training_step

    def configure_optimizers(self) -> Any:
        return torch.optim.AdamW(self.parameters(), 1e-4, fused=True)


def tokeniser() -> Callable[[list[str]], Any]:
    from transformers import AutoTokenizer

    return partial(
        AutoTokenizer.from_pretrained(MINILM), padding=True, truncation=True, max_length=48, return_tensors="pt"
    )


def splits(folder: Path, label: str) -> tuple[list[pd.DataFrame], list[np.ndarray]]:
    frames = [pd.read_csv(folder / f"{name}.csv.gz") for name in ("train", "test")]
    names = np.unique(frames[0][label])
    return frames, [np.searchsorted(names, frame.pop(label)) for frame in frames]


def trec_features(frames: list[pd.DataFrame]) -> dict[str, Any]:
    model, tokens = Sentences().eval(), tokeniser()
    return {
        name: torch.cat([model.embed(tokens(part.tolist())) for part in np.array_split(frame["text"].to_numpy(), 80)])
        for name, frame in zip(("train", "test"), frames, strict=True)
    }


def cifar(args: argparse.Namespace, name: str, hidden: int) -> Case:
    labels = pd.read_csv(args.data / "cifar10n" / "labels.csv.gz")
    found = cached(args.features / "cifar10n_dino112.npz", partial(cifar_features, args.data, labels["path"].tolist()))
    test = found["test"], found["test_labels"]
    return case_of(found["train"], labels[name].to_numpy(), labels["clean"].to_numpy(), test, hidden)


def trec(args: argparse.Namespace) -> Case:
    frames, (true, of_test) = splits(args.data / "trec", "label")
    found = cached(args.features / "trec_minilm.npz", partial(trec_features, frames))
    return case_of(found["train"], planted(true, 0.2), true, (found["test"], of_test), 128)


def adult(args: argparse.Namespace) -> Case:
    frames, (true, of_test) = splits(args.data / "adult", "income")
    table, numbers = pd.concat(frames), frames[0].select_dtypes("number")
    table[numbers.columns] = (table[numbers.columns] - numbers.mean()) / numbers.std()
    x, x_test = np.split(pd.get_dummies(table).to_numpy(float), [len(true)])
    return case_of(x, planted(true, 0.1), true, (x_test, of_test), 64, batch_size=256)


CASES = {
    f"cifar-{name}-{head}": partial(cifar, name=name, hidden=hidden)
    for name in ("aggregate", "random1", "worst")
    for head, hidden in {"linear": 0, "mlp": 128}.items()
} | {"trec": trec, "adult": adult}


def five_folds(case: Case) -> np.ndarray:
    """Each sample's class probabilities under a model that did not see it."""
    given, found = case.given, np.empty((len(case.true), case.true.max() + 1))
    loader = partial(DataLoader, batch_size=case.train.batch_size, collate_fn=case.train.collate_fn)
    for seed, (kept, held) in enumerate(StratifiedKFold(5, shuffle=True, random_state=0).split(given, given)):
        module = case.fitted(loader(Subset(case.train.dataset, kept), shuffle=True), seed)
        with torch.no_grad():
            found[held] = torch.cat([module(x) for x, _ in loader(Subset(case.train.dataset, held))]).softmax(1).numpy()
    return found


def precisions(case: Case, edits: Edits, probabilities: np.ndarray) -> dict[str, float]:
    """Ours, and cleanlab's by its default score, the label's own probability."""
    given, ours = case.given, edits.frame.sort_values("index")["p_wrong"]
    return {
        "AP cleanlab": average_precision_score(given != case.true, -probabilities[np.arange(len(given)), given]),
        "AP ours": average_precision_score(given != case.true, ours),
    }


def quality(args: argparse.Namespace, folder: Path) -> None:
    rows, gains = {}, {}
    for name in args.only:
        case = CASES[name](args)
        loop, probabilities, wrong = case.loop(folder, devices=1), five_folds(case), case.given != case.true
        edits, flagged = curate(loop), find_label_issues(case.given, probabilities, n_jobs=1)
        ways = {
            "cleanlab": Edits.of(drop=flagged.nonzero()[0]),
            "ours": edits,
            "exact": Edits.of(drop=wrong.nonzero()[0]),
        }
        runs = {way: verify(loop, own, case.test, runs=SEEDS).runs for way, own in ways.items()}
        scores = {way: 100 * own.pivot(index="run", columns="data", values="accuracy") for way, own in runs.items()}
        gains[name] = pd.DataFrame({way: own["after"] - own["before"] for way, own in scores.items()})
        rows[name] = precisions(case, edits, probabilities) | {"wrong": wrong.sum(), "flagged": flagged.sum()}
        rows[name] |= {"estimated": edits.estimated_wrong, "policy": edits.policy}
        rows[name] |= {"edited": (edits.frame["action"] != "keep").sum(), "accuracy": scores["ours"]["before"].mean()}
        rows[name] |= gains[name].mean().add_prefix("gain ").to_dict()
        print(name, rows[name], flush=True)
    print(pd.DataFrame.from_dict(rows, orient="index").round(3).to_string())
    for title, names in {
        "all": list(gains),
        "untouched": [one for one in gains if not one.startswith(CHOSEN_ON)],
    }.items():
        if names:
            pooled = sum(gains[name] for name in names) / len(names)
            lead = stats.ttest_rel(pooled["ours"], pooled["cleanlab"]).confidence_interval()
            print(f"{title}: {pooled.mean().round(2).to_dict()}; ours leads by {lead.low:.2f} to {lead.high:.2f}")


def blobs(
    sizes: list[int], distance: float, share: float, *, features: int = 64, seed: int = 0, **options: Any
) -> Case:
    """Errors are planted among the classes of the first size."""
    rng, true = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    given, common = true.copy(), true < sizes.count(sizes[0])
    given[common] = planted(true[common], share, seed)
    x = rng.normal(size=(len(true), features)) + distance * np.eye(features)[true]
    return case_of(x, given, true, None, **{"hidden": 0, "lr": 1e-2} | options)


def digits(share: float) -> Case:
    data = MNIST5k(64, 4000, 1000)
    data.setup("fit")
    images, true = data.train_set.tensors
    train = TensorDataset(images, torch.from_numpy(planted(true.numpy(), share)))
    return Case(CNN, DataLoader(train, 64, shuffle=True), true.numpy(), data.val_dataloader())


def clean(args: argparse.Namespace, folder: Path) -> None:
    flat = digits(0)
    pixels = flat.train.dataset.tensors[0].flatten(1).numpy()
    for name, case in {
        "digits": case_of(pixels, flat.true, flat.true, None, 64),
        "blobs": blobs([200] * 10, 5, 0),
    }.items():
        edits = curate(case.loop(folder, devices=1))
        print(f"clean {name}: {(edits.frame['action'] != 'keep').mean():.2%} of the rows are edited. {edits}")
    for seed in (1, 2, 3):
        case = blobs([150] * 7 + [10] * 3, 2.5, 0.05, seed=seed)
        ours = curate(case.loop(folder, devices=1)).frame["index"].to_numpy()
        theirs = five_folds(case)[np.arange(len(ours)), case.given].argsort()
        rare = [(case.true[order[:50]] >= 7).sum() for order in (ours, theirs)]
        print("sound samples of rare classes (2.8% of all) in the first 50: ours {}, cleanlab {}".format(*rare))


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_taken(args: argparse.Namespace, folder: Path) -> None:
    """With one thread, in one process."""
    stacking = partial(blobs, [1000] * 10, 3, 0.2, features=384, lr=1e-3)
    timed = {"linear": stacking(), "mlp": stacking(hidden=128), "cnn": digits(0.1)._replace(epochs=3)}
    for name, case in timed.items():
        theirs = seconds(lambda case=case: find_label_issues(case.given, five_folds(case), n_jobs=1))
        ours = seconds(partial(curate, case.loop(folder, devices=1, stack=1 if name == "cnn" else "auto")))
        print(f"{name}: curate {ours:.1f} s, five folds {theirs:.1f} s; {ours / theirs:.2f}x, {ours - theirs:+.1f} s")


def scale(args: argparse.Namespace, folder: Path) -> None:
    for size in (12_500, 25_000, 50_000, 100_000):
        taken = seconds(partial(curate, blobs([size // 10] * 10, 3, 0.2, batch_size=256).loop(folder, devices=1)))
        print(f"{size:,} samples: {taken:.1f} s, {1000 * taken / size:.2f} s for each 1,000", flush=True)


def three_blocks() -> LightningModule:
    sizes = [(1, 32), (32, 64), (64, 128)]
    layers = [(nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2)) for a, b in sizes]
    return Classifier(nn.Sequential(*chain(*layers), nn.Flatten(), nn.Linear(1152, 10)), 0.01, 0.9)


def monitor_cost(args: argparse.Namespace, folder: Path) -> None:
    """Fits take turns, and the fastest of each kind counts."""
    for make_module, rounds in {CNN: 4, three_blocks: 2}.items():
        case, taken = digits(0.1)._replace(make_module=make_module, epochs=args.epochs), {False: [], True: []}
        for watched in (False, True) * rounds:
            options = {"callbacks": [lit_attrib.LabelMonitor()] * watched, "default_root_dir": folder}
            taken[watched].append(seconds(partial(case.fitted, case.train, 0, **options)))
        plain, watched = min(taken[False]), min(taken[True])
        print(f"{make_module.__name__}: {plain:.1f} s, with LabelMonitor {watched:.1f} s; {watched / plain - 1:+.1%}")


def monitor_text(args: argparse.Namespace, folder: Path) -> None:
    (frame, _), (true, _) = splits(args.data / "trec", "label")
    true, tokens = true[:2000], tokeniser()

    def collate(rows: list[tuple[str, int]]) -> tuple[Any, Tensor]:
        return tokens([text for text, _ in rows]), torch.tensor([label for _, label in rows])

    rows = list(zip(frame["text"], planted(true, 0.2).tolist(), strict=False))
    case, monitor = (
        Case(Sentences, DataLoader(rows, 32, True, collate_fn=collate), true, epochs=3),
        lit_attrib.LabelMonitor(),
    )
    case.fitted(case.train, 0, callbacks=[monitor], default_root_dir=folder)
    print(f"MiniLM: {(case.given != true).sum()} labels are wrong. {monitor.edits}", flush=True)
    print(precisions(case, monitor.edits, five_folds(case)))


def promises(args: argparse.Namespace, folder: Path) -> None:
    def logits_of(rng: np.random.Generator, size: int, columns: int, exclusive: bool) -> tuple[Tensor, np.ndarray]:
        """Too confident, and biased."""
        true = 4 * rng.normal(size=(size, columns))
        drawn = (
            (true + rng.gumbel(size=true.shape)).argmax(1)
            if exclusive
            else rng.random(true.shape) < special.expit(true)
        )
        return torch.tensor(2 * true + np.linspace(0, 2, columns)), drawn.astype(int)

    rng = np.random.default_rng(0)
    for task, shape in {"binary": (1, False), "multi-label": (4, False), "multi-class": (4, True)}.items():
        new, truth = logits_of(rng, 300_000, *shape)
        for goal, target in {"precision": 0.9, "recall": 0.7, "accuracy": 0.95}.items():
            kept = []
            for _ in range(args.trials):
                try:
                    table = prediction_table(*logits_of(rng, 1500, *shape))
                    answers = calibrate(table, **{goal: target}).decide(new).numpy().reshape(truth.shape)
                except InputError:
                    continue
                said, true = (np.eye(5)[own][:, :4] if shape[1] else own for own in (answers, truth))
                if goal == "accuracy":
                    reached = ((answers == truth).sum(0) / (answers >= 0).sum(0)).min()
                else:
                    reached = ((said * true).sum(0) / (said if goal == "precision" else true).sum(0)).min()
                kept.append(reached >= target)
            print(
                f"{task}, {goal} {target}: given {len(kept)} times of {args.trials}, kept {np.mean(kept):.1%}",
                flush=True,
            )


def useless(args: argparse.Namespace, folder: Path) -> None:
    """Each trial has its own data and seeds, and drops a random twentieth of the samples."""
    helped = 0
    for trial in range(args.trials):
        case, test = (
            blobs([size] * 3, 1.5, 0.1, features=8, seed=2 * trial + n, hidden=16) for n, size in enumerate((80, 150))
        )
        edits = Edits.of(drop=np.random.default_rng(trial).choice(240, 12, replace=False))
        helped += verify(case._replace(epochs=5).loop(folder, devices=1, seed=trial), edits, test.train).helped
    print(f"verify called {helped} of {args.trials} useless edits a gain")


if __name__ == "__main__":
    parts = {one.__name__: one for one in (quality, clean, scale, monitor_cost, monitor_text, promises, useless)}
    parts["time"] = time_taken
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="+", choices=list(parts))
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--features", type=Path, default=Path("runs/features"))
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--epochs", type=int, default=10, help="of monitor_cost")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for name in args.names:
        with tempfile.TemporaryDirectory() as folder, quiet_lightning():
            parts[name](args, Path(folder))
