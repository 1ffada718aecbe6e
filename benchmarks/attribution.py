"""Our attributors beside dattri's, on one ground truth of 100 subsets x 5 runs.

    python benchmarks/attribution.py [logreg] [mlp] [cnn] [--fashion DIR] [--seed 2] [--ours auto trak] [--no-peer]

Each of dattri's methods gets the damping that scores best on this very ground truth, and is timed for one damping.
Ours never see it. Both sides' ensembles use the same extra models, whose training is timed apart.
"""

import argparse
import os
import time
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from pathlib import Path
from unittest import mock

os.environ["TQDM_DISABLE"] = "1"

import torch
from dattri.algorithm import trak
from dattri.algorithm.influence_function import IFAttributorCG
from dattri.task import AttributionTask
from lightning.pytorch import LightningDataModule
from measuring import reference
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F
from torch.utils.data import DataLoader

from lit_attrib import attribute, ground_truth, lds, leaderboard
from lit_attrib.data import MNIST, MNIST5k
from lit_attrib.storage.scores import Scores

TRAK_MODELS, OUR_MODELS = 50, 64
Candidates = Iterator[tuple[float, Tensor, float]]  # a damping, its scores and their seconds


def loaders(data: LightningDataModule) -> list[DataLoader]:
    return [DataLoader(dataset, 500) for dataset in (data.train_set, data.query_set)]


def margin(logits: Tensor, labels: Tensor) -> Tensor:
    own = torch.arange(logits.shape[1]) == labels[:, None]
    return ((logits * own).sum(dim=1) - logits.masked_fill(own, -torch.inf).logsumexp(dim=1)).mean()


def dattri_influence(net: nn.Module, data: LightningDataModule) -> Candidates:
    task = AttributionTask(
        lambda weights, batch: F.cross_entropy(functional_call(net, weights, batch[0]), batch[1]),
        net,
        net.state_dict(),
        lambda weights, batch: -margin(functional_call(net, weights, batch[0]), batch[1]),
    )
    for damping in (0.03, 0.1, 0.3):
        start, attributor = time.perf_counter(), IFAttributorCG(task, regularization=damping)
        whole = DataLoader(data.train_set, len(data.train_set))  # it would solve anew for every training batch
        attributor.cache(whole)
        with torch.no_grad():
            scores = attributor.attribute(whole, loaders(data)[1])
        yield damping, scores, time.perf_counter() - start


def dattri_trak(net: nn.Module, states: list[dict[str, Tensor]], data: LightningDataModule) -> Candidates:
    """One run at its defaults. Its projected gradients are kept, so that another damping needs no second run."""

    def output(weights: dict[str, Tensor], sample: tuple[Tensor, Tensor]) -> Tensor:
        return margin(functional_call(net, weights, sample[0][None]), sample[1][None])

    kept: list[list[Tensor]] = [[] for _ in states]
    make_projector = trak.random_project

    def keeping(*arguments: object, **options: object) -> object:
        def project(gradients: Tensor, ensemble_id: int) -> Tensor:
            kept[ensemble_id].append(make_projector(*arguments, **options)(gradients, ensemble_id=ensemble_id))
            return kept[ensemble_id][-1]

        return project

    start, (train, queries) = time.perf_counter(), loaders(data)
    attributor = trak.TRAKAttributor(AttributionTask(output, net, states), lambda *given: output(*given).sigmoid())
    with mock.patch.object(trak, "random_project", keeping), torch.no_grad():
        attributor.cache(train)
        theirs = attributor.attribute(queries)
    seconds, features = time.perf_counter() - start, [torch.cat(rows).split(len(data.train_set)) for rows in kept]
    unit = features[0][0].square().sum(dim=0).mean().item()
    for damping in [0, *(unit * 2.0**power for power in range(-6, 5))]:
        products = sum(f @ torch.linalg.solve(f.T @ f + damping * torch.eye(f.shape[1]), q.T) for f, q in features)
        scores = products * attributor.Q[:, None] / len(states)
        assert damping or F.cosine_similarity(scores.flatten(), theirs.flatten(), dim=0) > 0.999
        yield damping, scores if damping else theirs, seconds


def best(name: str, candidates: Candidates, truth: object) -> Scores:
    tried = [
        (lds(scores, truth, resamples=0).mean, damping, scores, seconds) for damping, scores, seconds in candidates
    ]
    print(f"  {name} by damping: {', '.join(f'{damping:.2g}: {mean:.3f}' for mean, damping, *_ in tried)}", flush=True)
    *_, scores, seconds = max(tried, key=lambda one: one[0])
    return Scores(scores, details={"seconds": seconds})


def compare(name: str, args: argparse.Namespace) -> None:
    make_data = partial(MNIST, args.fashion) if args.fashion else partial(MNIST5k, seed=args.seed)
    module, data, loop = reference(name, make_data, args.banks, seed=args.seed, num_subsets=args.subsets)
    truth = ground_truth(loop.run(), module, data)
    start, extra = time.perf_counter(), loop.extra_models(OUR_MODELS)
    print(
        f"{name}: {OUR_MODELS} extra models in {time.perf_counter() - start:.0f} s, if they were not there", flush=True
    )
    scores = {method: attribute(method, module, data, data, loop=loop) for method in args.ours}
    net = module.net.eval()
    states = [
        {key.removeprefix("net."): value for key, value in extra.state_dict(k).items()} for k in range(TRAK_MODELS)
    ]
    peers = {"CG": dattri_influence(deepcopy(net), data), "TRAK": dattri_trak(deepcopy(net), states, data)}
    # Conjugate gradients cost a pass over the data for each query and step, which is slow on the networks.
    for peer in [] if args.no_peer else list(peers)[name != "logreg" :]:
        scores[f"dattri {peer}"] = best(peer, peers[peer], truth)
    table = leaderboard(scores, truth).drop(columns="undefined")
    print(table.round(3).to_string(), flush=True)
    if not args.no_peer:
        ours, theirs = table.loc[args.ours[0]], table.filter(like="dattri", axis=0).iloc[0]
        print(
            f"{ours.name}: {ours.lds / theirs.lds:.2f}x the LDS of {theirs.name}, "
            f"in {ours.seconds / theirs.seconds:.3f} of its time"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=["logreg", "mlp", "cnn"])
    parser.add_argument("--fashion", help="the folder of Fashion-MNIST's IDX files, to use in place of MNIST")
    parser.add_argument("--seed", type=int, default=2, help="the methods were developed on seed 1")
    parser.add_argument("--subsets", type=int, default=100)
    parser.add_argument("--banks", type=Path, default=Path("runs/banks"))
    parser.add_argument("--ours", nargs="+", default=["auto", "influence", "ekfac", "trak"])
    parser.add_argument("--no-peer", action="store_true")
    args = parser.parse_args()
    for name in args.names:
        compare(name, args)
