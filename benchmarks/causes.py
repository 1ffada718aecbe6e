"""Finding planted faults in the training data, and attribution on a ResNet-9.

    python benchmarks/causes.py [flipped] [planted] [--model cnn] [--seed 2]
    python benchmarks/causes.py resnet9 --cifar DIR

`flipped` gives a tenth of the digits another label. `planted` relabels the 60 sevens nearest to a random one as twos.
`resnet9` is about memory, so all three methods use one model, trained for an epoch on half of the images.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from lightning.pytorch import Trainer
from measuring import in_fresh_process, peak_megabytes, reference
from sklearn.metrics import roc_auc_score

from lit_attrib import SubsetRetrainLoop, attribute, audit, blame
from lit_attrib.data import CIFAR10, MNIST5k
from lit_attrib.models import ResNet9

GROUP, TRUE, PLANTED = 60, 7, 2


def spoiled(fault: str, seed: int, batch_size: int) -> MNIST5k:
    data, rng = MNIST5k(batch_size, 4000, 1000, seed), np.random.default_rng(seed)
    data.setup("fit")
    images, labels = data.train_set.tensors
    if fault == "flipped":
        data.bad = rng.choice(len(labels), len(labels) // 10, replace=False)
        labels[data.bad] = (labels[data.bad] + torch.from_numpy(rng.integers(1, 10, len(data.bad)))) % 10
    else:
        sevens = (labels == TRUE).nonzero()[:, 0]
        distances = (images[sevens] - images[rng.choice(sevens)]).flatten(1).norm(dim=1)
        data.bad = sevens[distances.argsort()[:GROUP]].numpy()
        labels[data.bad] = PLANTED
    return data


def flipped(args: argparse.Namespace, folder: Path) -> None:
    make_data = partial(spoiled, "flipped", args.seed)
    module, data, loop = reference(args.model, make_data, folder, seed=args.seed, num_subsets=40, runs_per_subset=1)
    found = audit(loop.run(), module, data, data).train
    bad = found["index"].isin(data.bad)
    print(
        f"flipped: AUC {roc_auc_score(bad, found['p_wrong']):.4f} from 40 models; "
        f"{bad[: len(data.bad)].sum()} of the first {len(data.bad)} are flipped"
    )


def planted(args: argparse.Namespace, folder: Path) -> None:
    module, data, loop = reference(args.model, partial(spoiled, "planted", args.seed), folder, seed=args.seed)
    for method, options in {"auto": {}, "replay": {"runs": args.runs, "checks": 0}}.items():
        found = blame(module, data, data, loop, attributor=method, cell=(TRUE, PLANTED), num_errors=100, **options)
        first = found.ranking["index"].isin(data.bad)
        print(
            f"planted, {method}: {len(found.errors)} errors; {first[:GROUP].sum()} of the {GROUP} most blamed are "
            f"planted, AUC {roc_auc_score(first, -found.ranking['score']):.4f}\n{found.prove(remove=GROUP).round(3)}"
        )


def on_resnet9(method: str, options: dict[str, int], cifar: str, folder: Path) -> str:
    data, make_module = CIFAR10(cifar, num_queries=100), partial(ResNet9, num_classes=10)
    make_trainer = partial(Trainer, max_epochs=1)
    loop = SubsetRetrainLoop(
        make_module, data, folder, make_trainer=make_trainer, stack=1, threads=torch.get_num_threads()
    )
    module = make_module()
    module.load_state_dict(loop.extra_models(1).state_dict(0))
    scores = attribute(method, module, data, data, loop=loop, **options)
    same = data.train_set.tensors[1][:, None] == data.query_set.tensors[1]
    return (
        f"{method}: {tuple(scores.values.shape)} in {scores.details['seconds']:.0f} s and {peak_megabytes():,.0f} MB; "
        f"{same.gather(0, scores.values.topk(10, dim=0).indices).float().mean():.0%} of the ten most helpful samples "
        "are of the query's class"
    )


def resnet9(args: argparse.Namespace, folder: Path) -> None:
    for method, extra_models in {"auto": 1, "ekfac": 0, "trak": 0}.items():
        print(in_fresh_process(on_resnet9, method, {"extra_models": extra_models}, args.cifar, folder), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=["flipped", "planted"])
    parser.add_argument("--model", choices=["logreg", "mlp", "cnn"], default="cnn")
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--runs", type=int, default=2, help="of replay")
    parser.add_argument("--cifar", help="CIFAR-10's folder")
    args = parser.parse_args()
    for name in args.names:
        with tempfile.TemporaryDirectory() as folder:
            {"flipped": flipped, "planted": planted, "resnet9": resnet9}[name](args, Path(folder))
