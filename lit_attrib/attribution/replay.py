"""Attribution by differentiating through the whole fit (metagradients; Ilyas and Engstrom 2025)."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lit_attrib import compat
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.options import whole_number
from lit_attrib.reports.progress import progress_bar
from lit_attrib.reports.terminal import say
from lit_attrib.retrain.designs import Assignment
from lit_attrib.retrain.environment import fit_environment
from lit_attrib.retrain.replay.reversal import Reversal
from lit_attrib.retrain.replay.tape import NotReplayable, Tape
from lit_attrib.retrain.replay.weighting import StatisticsAsInputs
from lit_attrib.retrain.retrainer import Retrainer
from lit_attrib.storage.recipe import PAIRED

TRUSTED = 0.5  # the least agreement with real retrains that gets no warning
_CHECKED_SHARE = 0.01  # of the samples, which each of those retrains lacks
_ADJOINT_BYTES = 2**28  # of the queries that share a pass. The optimiser's state takes up to four times as much.
_FEW_QUERIES = 16
_TRIAL_STEPS = 2
_QUERY_BATCH = 8  # each query's gradient is a backward pass over its whole batch


def replay(problem: AttributionProblem, *, runs: int = 1, checks: int = 4) -> Tensor:
    """The derivative of each query's target, at the end of the loop's fit on all data, in each sample's weight.

    It is the mean over the first `runs` of the seeds that a paired bank's subsets share. Of the first run, `checks`
    real retrains without 1% of the samples show how far it holds: see `details["agreement"]`. If that is poor
    under Adam, a smoothed derivative is tried too, and the one that agrees better is kept.
    """
    return replayed(problem, runs, checks)


def replayed(
    problem: AttributionProblem, runs: int, checks: int, *, summed: bool = False, without: ArrayLike = ()
) -> Tensor:
    """Of fits `without` those samples. If the targets are `summed`, they make one column, at the cost of one query."""
    runs, checks = whole_number("runs", runs, least=1), whole_number("checks", checks, least=0)
    retrainer, device = problem.retrainer, problem.module.device
    require_replayable(retrainer, device)
    first, *others = _assignments(retrainer, runs, without)
    of_run = partial(_of_run, problem, summed=summed)
    (scores, targets), smoothed = of_run(first, f"Replaying run 1 of {runs}"), False
    if checks:
        agreement_of = _agreement(problem, targets, checks, summed)
        if (agreement := agreement_of(scores)) < TRUSTED and not problem.trains_by_sgd:
            second, _ = of_run(first, "Replaying it with Adam smoothed", smoothed=True)
            if smoothed := agreement_of(second) > agreement:
                scores, agreement = second, agreement_of(second)
        _report(problem, agreement, checks, smoothed)
    for run, assignment in enumerate(others, start=2):
        scores = scores + of_run(assignment, f"Replaying run {run} of {runs}", smoothed=smoothed)[0]
    if not scores[:, targets.isfinite()].isfinite().all():
        raise NotReplayable("its derivative overflows, so training is chaotic; a lower learning rate would help")
    problem.details.update(runs=runs, paired_seed=retrainer.design.seed)
    return scores / runs


def replay_where_it_wins(problem: AttributionProblem) -> Tensor | None:
    """For `auto`, which chooses another method if this gives None."""
    if not (problem.recipe or {}).get(PAIRED) or len(problem.queries) > _FEW_QUERIES:
        return None
    if problem.is_narrowed:  # replay would pass over that
        return None
    reason = "the loop's subsets are paired, and there are few queries"
    say(f"auto: replay, because {reason}.")
    try:
        scores = replay(problem, runs=problem.retrainer.design.runs_per_subset)
    except NotReplayable as error:
        say(f"auto: not replay after all, because {error.reason}.")
        return None
    problem.details.update(method=replay.__name__, reason=reason)
    return scores


def require_replayable(retrainer: Retrainer, device: torch.device) -> None:
    """Go forwards and backwards over two steps, so that what cannot work fails before a whole fit."""
    if retrainer.setup.engine.make_loader is not None:
        raise NotReplayable("make_loader draws its batches")
    with fit_environment(retrainer.job.threads, device):
        tape = Tape(retrainer.setup.engine, _assignments(retrainer, 1)[0], device).record(_TRIAL_STEPS)
        reversal = Reversal(tape)
        reversal.scores({name: torch.ones_like(tape.final[name])[None] for name in reversal.trained})


def _assignments(retrainer: Retrainer, runs: int, without: ArrayLike = ()) -> list[Assignment]:
    design = retrainer.paired_design([np.setdiff1d(retrainer.data.sampling.rows, without)], runs)
    return list(map(design.assignment, design.fits))


def _of_run(
    problem: AttributionProblem, assignment: Assignment, title: str, *, summed: bool, smoothed: bool = False
) -> tuple[Tensor, Tensor]:
    """Scores with a row for each sample of the dataset, and the targets themselves."""
    retrainer, device = problem.retrainer, problem.module.device
    with fit_environment(retrainer.job.threads, device), problem.other_weights() as load:
        tape = Tape(retrainer.setup.engine, assignment, device).record()
        reversal, columns, done = Reversal(tape, smoothed=smoothed), [], count(1)
        load(tape.final, "the replayed fit")
        most = max(1, _ADJOINT_BYTES // sum(weight.nbytes for weight in tape.initial))
        blocks = torch.arange(len(problem.queries)).split(len(problem.queries) if summed else most)
        targets = problem.measure.of_all(problem.measure.arranged(problem.queries))
        with progress_bar(title, len(blocks) * len(tape.steps), unit="steps") as show:
            for block in blocks:
                adjoints = _adjoints(problem.about(block), reversal.trained, tape.buffer_names, summed)
                columns.append(reversal.scores(adjoints, lambda: show(next(done))))
    by_row, rows = torch.cat(columns, dim=1), torch.from_numpy(retrainer.data.sampling.rows)
    scores = by_row.new_zeros(problem.train_size, by_row.shape[1]).index_add_(0, rows, by_row)
    return scores, targets.nansum(dim=0, keepdim=True) if summed else targets


def _adjoints(
    problem: AttributionProblem, weights: Sequence[str], buffers: Sequence[str], summed: bool
) -> dict[str, Tensor]:
    """Each target's gradient in the `weights`, and in those of the `buffers` that are running statistics."""
    measure, module = problem.measure, problem.module
    tensors = compat.weights_by_name(dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers()]))
    statistics = [name for name in buffers if name.endswith(("running_mean", "running_var"))]
    inputs = {name: tensors[name] for name in (*weights, *statistics)}
    rows: list[Sequence[Tensor]] = []
    with _trainable(list(inputs.values())):
        measure.evaluator.begin()
        queries = measure.arranged(problem.queries)
        for batch in (queries if summed else queries.in_batches_of(_QUERY_BATCH)).batches():
            with StatisticsAsInputs():
                values = measure.of_batch(batch)
            for value in [values.nansum()] if summed else values:
                row = torch.autograd.grad(value, list(inputs.values()), retain_graph=True, materialize_grads=True)
                rows.append(list(map(torch.add, rows.pop(), row)) if summed and rows else row)
    return {name: torch.stack(column) for name, column in zip(inputs, zip(*rows, strict=True), strict=True)}


@contextmanager
def _trainable(weights: Sequence[Tensor]) -> Iterator[None]:
    """What the fit changes counts, whatever is frozen in the user's module. It is then not cached either."""
    frozen = [weight.requires_grad_() for weight in weights if not weight.requires_grad]
    try:
        yield
    finally:
        for weight in frozen:
            weight.requires_grad_(False)


def _agreement(problem: AttributionProblem, targets: Tensor, checks: int, summed: bool) -> Callable[[Tensor], float]:
    """A function from scores to the cosine between a query's predicted and real changes, averaged over them all."""
    retrainer, indices = problem.retrainer, problem.train.indices.numpy()
    size = max(1, round(_CHECKED_SHARE * len(indices)))
    rng = np.random.default_rng(retrainer.design.seed)
    removals = [rng.choice(indices, size, replace=False) for _ in range(checks)]
    bank = retrainer.train_paired([np.setdiff1d(indices, gone) for gone in removals], "Checking the replay")
    retrained = problem.targets_in(bank)
    real = (retrained.nansum(dim=1, keepdim=True) if summed else retrained) - targets

    def of_scores(scores: Tensor) -> float:
        predicted = -torch.stack([scores[gone].sum(dim=0) for gone in removals])
        cosines = (predicted * real).sum(dim=0) / (predicted.norm(dim=0) * real.norm(dim=0))
        return float(cosines.masked_fill(~predicted.isfinite().all(dim=0) & targets.isfinite(), 0).nanmean())

    return of_scores


def _report(problem: AttributionProblem, agreement: float, checks: int, smoothed: bool) -> None:
    problem.details.update(checks=checks, agreement=None if np.isnan(agreement) else agreement, smoothed=smoothed)
    say(f"replay: an agreement of {agreement:.2f} with {checks} real retrains that each lack 1% of the samples.")
    if agreement < TRUSTED:
        warnings.warn(
            f"The replayed scores agree with real retrains at only {agreement:.2f}, where 1 is exact. Training is "
            "chaotic, so small changes grow. A lower learning rate, fewer epochs, a smooth activation such as GELU or "
            "a larger eps for Adam would help.",
            stacklevel=2,
        )
