"""Tokens, pixels, several labels and regression, beside kronfluence and cleanlab.

    python benchmarks/tasks.py lds errors --data DIR [--only language ...]
    python benchmarks/tasks.py tokens pixels lora --data DIR

DIR holds wikitext2/{valid,test}.txt.gz, goemotions/train.csv.gz (text, labels), california-housing/housing.csv.gz and
camvid/camvid.npz ({train,val,test}_{images,masks} at 96 x 72). It needs kronfluence, cleanlab, rank_bm25 and peft.
Defaults were chosen on --seed 1, which draws other samples and other banks.
"""

import argparse
import copy
import logging
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer, seed_everything
from measuring import QUIET, in_fresh_process, peak_megabytes
from sklearn.metrics import average_precision_score
from sklearn.model_selection import KFold
from task_models import SETTINGS, VOID, Module, Pair, Setting, UNet, camvid, loss_of, wikitext
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import lit_attrib
from lit_attrib.callbacks.monitor import Monitor

QUERIES, PLANTED = 50, 0.1
DAMPINGS = (None, 1e-8, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0, 100.0, 1e3, 1e4)  # None is a tenth of each layer's mean
GPT = "distilbert/distilgpt2"
warnings.simplefilter("ignore")
for name in ("lightning.pytorch", "pytorch_lightning", "lit_attrib"):
    logging.getLogger(name).setLevel(logging.ERROR)


def split(setting: Setting, options: argparse.Namespace) -> tuple[TensorDataset, TensorDataset]:
    inputs, labels = setting.read(options.data, options.features)
    order = torch.randperm(len(inputs), generator=torch.Generator().manual_seed(options.seed))
    train, queries = order[: setting.samples], order[-QUERIES:]
    return TensorDataset(inputs[train], labels[train]), TensorDataset(inputs[queries], labels[queries])


def fitted(setting: Setting, dataset: Any, seed: int) -> Module:
    seed_everything(seed, verbose=False)
    module = setting.make_module()
    Trainer(max_epochs=setting.epochs, **QUIET).fit(module, DataLoader(dataset, setting.batch_size, shuffle=True))
    return module.eval()


def loop_of(setting: Setting, dataset: Any, options: argparse.Namespace) -> lit_attrib.SubsetRetrainLoop:
    return lit_attrib.SubsetRetrainLoop(
        setting.make_module,
        DataLoader(dataset, setting.batch_size, shuffle=True),
        options.banks / "{recipe}",
        make_trainer=partial(Trainer, max_epochs=setting.epochs),
        num_subsets=options.subsets,
        runs_per_subset=options.runs,
        seed=options.seed,
        devices=1,
    )


def summed_margin(kind: str, outputs: Tensor, labels: Tensor) -> Tensor:
    """Our default target, but for a factor for each query."""
    if kind in ("regression", "multilabel"):
        return -(outputs - labels).abs().sum() if kind == "regression" else (outputs * (2 * labels - 1)).sum()
    known = labels != VOID if kind == "pixels" else labels >= 0
    logits, own = (outputs.movedim(1, -1) if kind == "pixels" else outputs)[known], labels[known][:, None]
    return (logits.gather(1, own)[:, 0] - logits.scatter(1, own, -torch.inf).logsumexp(dim=1)).sum()


def drawn_labels(kind: str, outputs: Tensor, labels: Tensor) -> Tensor:
    if kind in ("regression", "multilabel"):
        return outputs + torch.randn_like(outputs) / 2**0.5 if kind == "regression" else outputs.sigmoid().bernoulli()
    logits = outputs.movedim(1, -1) if kind == "pixels" else outputs
    drawn = logits.softmax(dim=-1).flatten(0, -2).multinomial(1).view_as(labels)
    return drawn.where(labels != VOID, VOID) if kind == "pixels" else drawn


def kronfluence_scores(
    net: nn.Module, kind: str, train: Any, queries: Any, size: int, dampings: Any, layers: list[str] | None = None
) -> Iterator[Tensor]:
    """(train, queries) for each damping, from the true Fisher and the same target."""
    from kronfluence import Analyzer, FactorArguments, ScoreArguments, Task, prepare_model

    class Ours(Task):
        def compute_train_loss(self, batch: Pair, model: nn.Module, sample: bool = False) -> Tensor:
            outputs = model(batch[0])
            return loss_of(kind, outputs, drawn_labels(kind, outputs.detach(), batch[1]) if sample else batch[1], "sum")

        def compute_measurement(self, batch: Pair, model: nn.Module) -> Tensor:
            return -summed_margin(kind, model(batch[0]), batch[1])

        def get_influence_tracked_modules(self) -> list[str] | None:
            return layers

    with tempfile.TemporaryDirectory() as folder:
        task = Ours()
        analyzer = Analyzer("peer", prepare_model(net, task), task, cpu=True, disable_tqdm=True, output_dir=folder)
        analyzer.fit_all_factors("ekfac", train, size, factor_args=FactorArguments(strategy="ekfac"))
        for number, damping in enumerate(dampings):
            arguments = ScoreArguments(damping_factor=damping, query_gradient_accumulation_steps=len(queries))
            analyzer.compute_pairwise_scores(str(number), "ekfac", queries, train, size, size, score_args=arguments)
            yield analyzer.load_pairwise_scores(str(number))["all_modules"].T


def lds(options: argparse.Namespace) -> None:
    from rank_bm25 import BM25Okapi

    for name in options.only:
        setting = SETTINGS[name]
        train, queries = split(setting, options)
        loop, module = loop_of(setting, train, options), fitted(setting, train, options.seed)
        loaders = DataLoader(train, setting.batch_size), DataLoader(queries, setting.batch_size)
        judged = partial(lit_attrib.lds, truth=lit_attrib.ground_truth(loop.run(), module, loaders[1]))
        ours, alone = (judged(lit_attrib.attribute("auto", module, *loaders, loop=own)) for own in (loop, None))
        peers = kronfluence_scores(copy.deepcopy(module.net), setting.kind, train, queries, 100, DAMPINGS)
        best, damping = max(
            zip((judged(scores, resamples=0).mean for scores in peers), map(str, DAMPINGS), strict=True)
        )
        print(
            f"{name}: auto {ours.mean:.3f} ({ours.interval[0]:.3f} to {ours.interval[1]:.3f}), {alone.mean:.3f}",
            end=" ",
        )
        print(f"without a loop, kronfluence {best:.3f} at damping {damping}, ceiling {ours.ceiling:.3f}")
        if setting.kind == "tokens":
            index = BM25Okapi(train.tensors[0].tolist())
            scores = np.stack([index.get_scores(query) for query in queries.tensors[0].tolist()], axis=1)
            print(f"{name}: BM25 {judged(torch.from_numpy(scores), resamples=0).mean:.3f}")


def cleanlab_quality(kind: str, outputs: Tensor, labels: Tensor) -> np.ndarray:
    from cleanlab.multilabel_classification import rank as of_labels
    from cleanlab.regression import rank as of_values
    from cleanlab.segmentation import rank as of_masks
    from cleanlab.token_classification import rank as of_tokens

    if kind == "regression":
        return of_values.get_label_quality_scores(labels[:, 0].numpy(), outputs[:, 0].numpy())
    if kind == "multilabel":
        return of_labels.get_label_quality_scores(
            [row.nonzero()[:, 0].tolist() for row in labels], outputs.sigmoid().numpy()
        )
    if kind == "tokens":
        return of_tokens.get_label_quality_scores(labels.tolist(), list(outputs.softmax(dim=-1).numpy()))[0]
    # It cannot leave pixels out, so the unlabelled ones are a class that is predicted without fail.
    void = (labels == VOID)[:, None]
    chances = torch.cat([outputs.softmax(dim=1) * ~void, void], dim=1)
    return of_masks.get_label_quality_scores(labels.numpy(), chances.numpy(), verbose=False)[0]


def errors(options: argparse.Namespace) -> None:
    """cleanlab gets five-fold outputs of the same module."""
    for name in options.only:
        setting, rng = SETTINGS[name], np.random.default_rng(options.seed)
        train, _ = split(setting, options)
        inputs, labels = train.tensors
        wrong = rng.permutation(len(train)) < PLANTED * len(train)
        for index in np.flatnonzero(wrong):
            setting.plant(inputs[index], labels[index], rng)
        edits, outputs = lit_attrib.curate(loop_of(setting, train, options)), {}
        for seen, held in KFold(5, shuffle=True, random_state=options.seed).split(wrong):
            net = fitted(setting, TensorDataset(inputs[seen], labels[seen]), options.seed).net
            with torch.no_grad():
                outputs |= dict(zip(held, net(inputs[held]), strict=True))
        quality = cleanlab_quality(setting.kind, torch.stack([outputs[n] for n in range(len(train))]), labels)
        ours, theirs = (
            average_precision_score(wrong, own) for own in (edits.frame.sort_values("index")["p_wrong"], -quality)
        )
        print(f"{name}: average precision {ours:.3f}, cleanlab {theirs:.3f}.", end=" ")
        print(f"{wrong.sum()} planted, {edits.estimated_wrong:.0f} estimated, policy {edits.policy}.")


class Gpt(LightningModule):
    def __init__(self, lora: bool = False) -> None:
        from transformers import AutoModelForCausalLM, AutoTokenizer

        super().__init__()
        self.tokenizer, self.model = AutoTokenizer.from_pretrained(GPT), AutoModelForCausalLM.from_pretrained(GPT)
        if lora:
            from peft import LoraConfig, get_peft_model

            self.model = get_peft_model(self.model, LoraConfig(r=8, target_modules=["c_attn"], fan_in_fan_out=True))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model(tokens).logits

    def training_step(self, batch: Pair, batch_idx: int) -> Tensor:
        return F.cross_entropy(self(batch[0]).flatten(0, 1), batch[1].flatten())

    def validation_step(self, batch: Pair, batch_idx: int) -> None:
        self.log("val_loss", self.training_step(batch, batch_idx))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW([p for p in self.parameters() if p.requires_grad], 1e-3)

    def passages(self, data: Path, split: str, count: int, length: int) -> TensorDataset:
        tokens = self.tokenizer(wikitext(data, split)[: 8 * count * length], verbose=False)["input_ids"]
        rows = torch.tensor(tokens).unfold(0, length + 1, length)[:count]
        return TensorDataset(rows[:, :-1], rows[:, 1:])


class Stopwatch:
    """The seconds that are spent inside some methods."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def around(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = method(*arguments)
            self.seconds += time.perf_counter() - start
            return result

        return timed


def validation(task: str, options: argparse.Namespace, size: int, watched: bool) -> tuple[float, float, float, float]:
    """Seconds in all, in the module's own step and in drawing, and the peak megabytes."""
    seed_everything(0, verbose=False)
    if task == "tokens":
        module: Any = Gpt()
        loader = DataLoader(module.passages(options.data, "test", size // 128, 128), 4)
    else:
        data = TensorDataset(*camvid(options.data, options.features, 1))
        module, loader = Module(partial(UNet, 32, 2), "pixels", 0), DataLoader(data, 8)
    own, drawing = Stopwatch(), Stopwatch()
    module.training_step, Monitor._draw_passes = own.around(module.training_step), drawing.around(Monitor._draw_passes)
    with tempfile.TemporaryDirectory() as folder:
        diagnostics = lit_attrib.Diagnostics(dirpath=folder)
        callbacks: list[Callback] = [diagnostics] if watched else []
        trainer, start = Trainer(callbacks=callbacks, **QUIET), time.perf_counter()
        trainer.validate(module, loader, verbose=False)
        return time.perf_counter() - start, own.seconds, drawing.seconds, peak_megabytes()


def overhead(task: str, options: argparse.Namespace) -> None:
    """All that is not the module's own step counts as ours. Plain validation's memory does not depend on its length."""
    sizes = options.tokens if task == "tokens" else [0]
    plain = in_fresh_process(validation, task, options, min(*sizes, 2048), False)[-1]
    for size in sizes:
        whole, own, drawing, peak = in_fresh_process(validation, task, options, size, True)
        added = whole - own - drawing
        print(
            f"{size or 'all'} {task}: validation {own:.1f} s, Diagnostics adds {added:.2f} s ({added / own:.1%})",
            end=" ",
        )
        print(f"and {peak - plain:.0f} MB, and draws for {drawing:.1f} s ({(added + drawing) / own:.1%} together)")


def lora_scores(peer: bool, options: argparse.Namespace) -> tuple[float, float, np.ndarray]:
    seed_everything(0, verbose=False)
    module, weights = Gpt(lora=True), options.banks / f"lora_{options.passages}_{options.length}.pt"
    train = module.passages(options.data, "valid", options.passages, options.length)
    queries = module.passages(options.data, "test", 20, options.length)
    if not weights.exists():
        Trainer(max_epochs=1, **QUIET).fit(module, DataLoader(train, 8, shuffle=True))
        weights.parent.mkdir(parents=True, exist_ok=True)
        torch.save({name: p for name, p in module.named_parameters() if p.requires_grad}, weights)
    module.load_state_dict(torch.load(weights), strict=False)
    start = time.perf_counter()
    if peer:
        layers = [name for name, layer in module.named_modules() if isinstance(layer, nn.Linear) and "lora_" in name]
        scores = next(kronfluence_scores(module, "tokens", train, queries, 8, [None], layers))
    else:
        scores = lit_attrib.attribute("auto", module, DataLoader(train, 8), DataLoader(queries, 8)).values
    return time.perf_counter() - start, peak_megabytes(), scores.numpy()


def lora(options: argparse.Namespace) -> None:
    ours, theirs = (in_fresh_process(lora_scores, peer, options) for peer in (False, True))
    agreement = np.mean([np.corrcoef(a, b)[0, 1] for a, b in zip(ours[2].T, theirs[2].T, strict=True)])
    print(f"auto {ours[0]:.0f} s and {ours[1]:.0f} MB, kronfluence {theirs[0]:.0f} s and {theirs[1]:.0f} MB.", end=" ")
    print(f"Ratio {ours[0] / theirs[0]:.2f}. The scores correlate at {agreement:.2f}.")


PARTS = {
    "lds": lds,
    "errors": errors,
    "tokens": partial(overhead, "tokens"),
    "pixels": partial(overhead, "pixels"),
    "lora": lora,
}


def parsed(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--features", type=Path, default=Path("runs/features"))
    parser.add_argument("--banks", type=Path, default=Path("runs/benchmarks/tasks"))
    parser.add_argument("--tokens", type=int, nargs="+", default=[10_240, 102_400])
    for name, default in {"seed": 0, "subsets": 50, "runs": 3, "passages": 1000, "length": 32}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    return parser.parse_args(arguments)


if __name__ == "__main__":
    for part in (options := parsed()).parts:
        PARTS[part](options)
