"""Replay beside kronfluence and dattri, on paired subsets that each lack 1% of the data.

    python benchmarks/replay.py [mlp] [mlp-adam] [cnn] [language] [mlp-gelu] [cnn-gelu] [--steps lds peers]

`other-seed` scores a replay under another seed than the subsets', which is what a user meets who retrains. `peers`
gives each peer the very model that replay ends with, and the damping that scores best on this very ground truth.
`chaos` trains on all data from initial weights that are moved by 1e-5, and sets the spread of such fits beside that of
the subsets. `lds` also times replay beside a plain fit. The language model needs --text, such as Tiny Shakespeare.
"""

import argparse
import gzip
import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

os.environ["TQDM_DISABLE"] = "1"

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from measuring import QUIET
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lit_attrib import SubsetRetrainLoop, attribute, ground_truth, lds, models
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.data import MNIST5k
from lit_attrib.isolation import quiet_lightning
from lit_attrib.retrain.environment import fit_environment
from lit_attrib.storage.bank import Fit

LENGTH, WIDTH, HEADS = 32, 32, 2
Candidates = Iterator[tuple[float, Tensor]]  # a damping, and its scores


class AdamMLP(models.MLP):
    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 1e-3)


class AdamMLPWithLargeEps(models.MLP):
    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 1e-3, eps=1e-3)


def with_gelu(make_module: Callable[[], Any]) -> LightningModule:
    module = make_module()
    module.net = nn.Sequential(*(nn.GELU() if isinstance(layer, nn.ReLU) else layer for layer in module.net))
    return module


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.mixing = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Dropout(0.1))
        self.dense = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH), nn.Dropout(0.1)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.attention(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.mixing(
            F.scaled_dot_product_attention(query, key, value, is_causal=True).transpose(1, 2).flatten(2)
        )
        return x + self.dense(x)


class Transformer(nn.Module):
    def __init__(self, letters: int) -> None:
        super().__init__()
        self.letters, self.places = nn.Embedding(letters, WIDTH), nn.Parameter(0.1 * torch.randn(LENGTH, WIDTH))
        self.layers = nn.Sequential(Block(), Block(), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, letters))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(self.letters(tokens) + self.places)


class LanguageModel(LightningModule):
    def __init__(self, letters: int) -> None:
        super().__init__()
        self.net = Transformer(letters)

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        return summed_loss(self.net(batch[0]), batch[1]) / batch[1].numel()

    def validation_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        return self.training_step(batch, batch_idx)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters(), 3e-3)
        steps = int(self.trainer.estimated_stepping_batches)
        return [optimizer], [
            {"scheduler": torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, steps), "interval": "step"}
        ]


RECIPES: dict[str, tuple[Any, int]] = {
    "mlp": (models.MLP, 50),
    "mlp-adam": (AdamMLP, 10),
    "cnn": (models.CNN, 10),
    "language": (LanguageModel, 3),
    "mlp-gelu": (partial(with_gelu, models.MLP), 50),
    "mlp-adam-gelu": (partial(with_gelu, AdamMLP), 10),
    "mlp-adam-gelu-eps": (partial(with_gelu, AdamMLPWithLargeEps), 10),
    "cnn-gelu": (partial(with_gelu, models.CNN), 10),
}


def summed_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="sum")


def summed_target(logits: Tensor, labels: Tensor) -> Tensor:
    """The margin of an image, or the log-likelihood of a passage."""
    if logits.ndim == 3:
        return -summed_loss(logits, labels)
    own = torch.arange(logits.shape[1]) == labels[:, None]
    return ((logits * own).sum(dim=1) - logits.masked_fill(own, -torch.inf).logsumexp(dim=1)).sum()


class Setting:
    def __init__(self, name: str, args: argparse.Namespace) -> None:
        (self.make_module, epochs), self.target, batch_size = RECIPES[name], "margin", 64
        if name == "language":
            text = (gzip.open if args.text.suffix == ".gz" else open)(args.text, "rb").read()
            letters, tokens = np.unique(np.frombuffer(text, np.uint8), return_inverse=True)
            passages = torch.from_numpy(tokens).unfold(0, LENGTH + 1, LENGTH + 1)
            passages = passages[np.random.default_rng(args.seed).permutation(len(passages))]
            train, queries = (
                TensorDataset(own[:, :-1], own[:, 1:]) for own in (passages[:2000], passages[-args.queries :])
            )
            self.make_module, self.target, batch_size = partial(LanguageModel, len(letters)), "step_loss", 32
        else:
            (data := MNIST5k(batch_size, 4500, args.queries, args.seed)).setup("fit")
            train, queries = data.train_set, data.query_set
        self.train, self.queries = DataLoader(train, batch_size, shuffle=True), DataLoader(queries, batch_size)
        self.make_trainer = partial(Trainer, max_epochs=epochs)
        options = {"num_subsets": args.subsets, "ratio": 0.99, "paired": True, "runs_per_subset": 1}
        options |= {"make_trainer": self.make_trainer, "devices": args.devices, "stack": args.stack}
        self.loop, self.other_loop = (
            SubsetRetrainLoop(self.make_module, self.train, args.banks / "{recipe}", seed=seed, **options)
            for seed in (args.seed, args.seed + 100)
        )
        self.peers = [PEERS[peer] for peer in args.peers]

    def truth(self) -> Any:
        return ground_truth(self.loop.run(), self.make_module(), self.queries, self.target)

    def replay(self, loop: SubsetRetrainLoop, queries: int | None = None, checks: int = 0) -> Any:
        asked = DataLoader(TensorDataset(*self.queries.dataset[:queries]), self.queries.batch_size)
        return attribute("replay", self.make_module(), self.train, asked, self.target, loop, checks=checks)

    def full_model(self) -> LightningModule:
        module, everything = self.make_module(), np.arange(len(self.train.dataset))
        module.load_state_dict(self.loop.retrainer.train_paired([everything], "On all data").state_dict(0))
        return module.eval()


def bank(setting: Setting) -> str:
    return f"{len(setting.loop.run())} models"


def of_replay(setting: Setting) -> str:
    """With what it costs, in processor time on one thread."""
    truth, module = setting.truth(), setting.make_module()
    with quiet_lightning():
        _, fit = timed(setting.make_trainer(**QUIET).fit, module, setting.train)
    (scores, of_all), (_, of_one) = (timed(setting.replay, setting.loop, queries) for queries in (None, 1))
    if not setting.loop.recipe["optimizer.0"].startswith("SGD") and (exact := lds(scores, truth).mean) < 0.9:
        print(f"  without the checks that may call for smoothing: {exact:.3f}")
        scores = setting.replay(setting.loop, checks=4)
    result = lds(scores, truth)
    return (
        f"{result.mean:.3f}, from {result.interval[0]:.3f} to {result.interval[1]:.3f}. A plain fit takes {fit:.1f} s; "
        f"one query takes {of_one / fit:.1f} fits, and {scores.values.shape[1]} take {of_all / fit:.1f}"
    )


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def other_seed(setting: Setting) -> str:
    return f"{lds(setting.replay(setting.other_loop, checks=4), setting.truth(), resamples=0).mean:.3f}"


def chaos(setting: Setting) -> str:
    retrainer = setting.loop.retrainer
    whole = retrainer.paired_design([retrainer.data.sampling.rows], 1).assignment(Fit(0, 0))
    problem = AttributionProblem(setting.make_module(), setting.train, setting.queries, setting.target)
    targets = []
    for assignment in (whole, replace(whole, nudged=True)):
        with fit_environment(1):
            (trained,) = retrainer.setup.engine.train([assignment], torch.device("cpu"))
        with problem.other_weights() as load:
            load(trained.state, "a fit")
            targets.append(problem.measure.of_all(problem.measure.arranged(problem.queries)))
    share = ((targets[0] - targets[1]).square() / 2 / setting.truth().values[:, 0].var(dim=0)).mean()
    return f"moving the initial weights by 1e-5 makes {share:.2%} of the variance that dropping 1% of the data makes"


def kronfluence_ekfac(net: nn.Module, setting: Setting) -> Candidates:
    from kronfluence import Analyzer, FactorArguments, ScoreArguments, Task, prepare_model

    class Own(Task):
        def compute_train_loss(self, batch: Any, model: nn.Module, sample: bool = False) -> Tensor:
            logits = model(batch[0])
            drawn = torch.distributions.Categorical(logits=logits.detach()).sample()
            return summed_loss(logits, drawn if sample else batch[1])

        def compute_measurement(self, batch: Any, model: nn.Module) -> Tensor:
            return -summed_target(model(batch[0]), batch[1])

    train, queries, task = setting.train.dataset, setting.queries.dataset, Own()
    with tempfile.TemporaryDirectory() as folder:
        analyzer = Analyzer(
            "own", prepare_model(net, task), task, True, logging.ERROR, disable_tqdm=True, output_dir=folder
        )
        analyzer.fit_all_factors("ekfac", train, 250, factor_args=FactorArguments(strategy="ekfac"))
        for number, damping in enumerate([1e-4, 1e-3, 1e-2, 1e-1, 1.0]):
            options = ScoreArguments(damping_factor=damping)
            analyzer.compute_pairwise_scores(
                str(number), "ekfac", queries, train, len(queries), 250, score_args=options
            )
            yield damping, analyzer.load_pairwise_scores(str(number))["all_modules"].T


def dattri_task(net: nn.Module, first: Callable[[Tensor, Tensor], Tensor], **options: Any) -> Any:
    from dattri.task import AttributionTask

    def of(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Any, Any], Tensor]:
        return lambda weights, batch: function(functional_call(net, weights, batch[0]), batch[1])

    return AttributionTask(
        of(first), net, dict(net.named_parameters()), **{name: of(one) for name, one in options.items()}
    )


def dattri_influence(net: nn.Module, setting: Setting) -> Candidates:
    from dattri.algorithm.influence_function import IFAttributorCG

    task = dattri_task(
        net, lambda *own: summed_loss(*own) / own[1].numel(), target_func=lambda *own: -summed_target(*own)
    )
    whole = DataLoader(setting.train.dataset, len(setting.train.dataset))  # it would solve anew for every batch
    for damping in (0.03, 0.3):
        (attributor := IFAttributorCG(task, regularization=damping)).cache(whole)
        with torch.no_grad():
            yield damping, attributor.attribute(whole, setting.queries)


def dattri_trak(net: nn.Module, setting: Setting) -> Candidates:
    """Its projected gradients are kept, so that another damping needs no second run."""
    from unittest import mock

    from dattri.algorithm import trak
    from dattri.task import AttributionTask

    def output(weights: dict[str, Tensor], sample: tuple[Tensor, Tensor]) -> Tensor:
        return summed_target(functional_call(net, weights, sample[0][None]), sample[1][None])

    def probability(weights: dict[str, Tensor], sample: tuple[Tensor, Tensor]) -> Tensor:
        return (-summed_loss(functional_call(net, weights, sample[0][None]), sample[1][None]) / sample[1].numel()).exp()

    kept, make_projector = [], trak.random_project

    def keeping(*arguments: Any, **options: Any) -> Any:
        def project(gradients: Tensor, ensemble_id: int) -> Tensor:
            kept.append(make_projector(*arguments, **options)(gradients, ensemble_id=ensemble_id))
            return kept[-1]

        return project

    attributor = trak.TRAKAttributor(AttributionTask(output, net, net.state_dict()), probability)
    with mock.patch.object(trak, "random_project", keeping), torch.no_grad():
        attributor.cache(DataLoader(setting.train.dataset, 500))
        yield 0, attributor.attribute(setting.queries)
    train, queries = torch.cat(kept).split(len(setting.train.dataset))
    for damping in train.square().sum(dim=0).mean() * 4.0 ** torch.arange(-4, 3):
        inverse = torch.linalg.solve(train.T @ train + damping * torch.eye(train.shape[1]), queries.T)
        yield float(damping), train @ inverse * attributor.Q[:, None]


def peers(setting: Setting) -> str:
    truth, module, best = setting.truth(), setting.full_model(), {}
    for peer in setting.peers:
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            tried = {
                damping: lds(scores.detach().nan_to_num(), truth, resamples=0).mean
                for damping, scores in peer(deepcopy(module.net), setting)
            }
        print(f"  {peer.__name__}: {', '.join(f'{one:.2g}: {mean:.3f}' for one, mean in tried.items())}", flush=True)
        best[peer.__name__] = np.nanmax(list(tried.values()))
    return ", ".join(f"{name} {mean:.3f}" for name, mean in best.items())


PEERS = {"ekfac": kronfluence_ekfac, "trak": dattri_trak, "cg": dattri_influence}
STEPS = {"bank": bank, "lds": of_replay, "other-seed": other_seed, "peers": peers, "chaos": chaos}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=["mlp", "mlp-adam", "cnn"])
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--text", type=Path)
    parser.add_argument("--seed", type=int, default=2, help="the method was developed on seed 1")
    parser.add_argument("--subsets", type=int, default=100)
    parser.add_argument("--queries", type=int, default=8)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--stack", type=int, default=25)
    parser.add_argument("--banks", type=Path, default=Path("runs/banks"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    for name in args.names:
        for step in args.steps:
            print(f"{name}, {step}: {STEPS[step](Setting(name, args))}", flush=True)
