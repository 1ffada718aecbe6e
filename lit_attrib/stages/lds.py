"""Judge each attributor's scores against the bank."""

from lit_attrib.capture.sources import query_source
from lit_attrib.causes.queries import stored_leaderboard
from lit_attrib.datamodeling import score
from lit_attrib.datamodeling.score import ranked
from lit_attrib.datamodeling.truth import ground_truth
from lit_attrib.options import whole_number
from lit_attrib.reports.frames import show_frame
from lit_attrib.reports.lds import leaderboard_figure, query_figure
from lit_attrib.stages.config import target_of
from lit_attrib.stages.state import Run


def lds(run: Run) -> None:
    options = run.config.lds
    truth = ground_truth(run.bank(), run.make_module(), run.data, target_of(run.config), **run.devices)
    truth.save(run.folder / "ground_truth.pt")
    results = {
        name: score.lds(scores, truth, resamples=options.resamples, seed=run.config.seed)
        for name, scores in run.scores.items()
    }
    for name, result in results.items():
        figures = {
            key: getattr(result, key)
            for key in ("mean", "interval", "ceiling", "p_value", "undefined", "missing", "reasons")
        }
        if options.aggregation == "raw":
            figures |= {"per_query": result.per_query.tolist(), "p_values": result.p_values.tolist()}
        run.results.setdefault("lds", {})[name] = figures
        arrays = (tensor.numpy() for tensor in (result.per_query, result.predicted, result.actual, truth.query_indices))
        run.writer.figure(f"lds_queries/{name}", query_figure(name, truth.target, *arrays))
        run.writer.histogram(f"lds_per_query/{name}", result.per_query.numpy())
    if results:
        ranking = ranked(results, run.scores)
        run.results["leaderboard"] = ranking.to_dict("index")
        # On a paired bank each method has its own ceiling. As in the figure and the findings, this is the best one's.
        run.results["ceiling"] = results[ranking.index[0]].ceiling
        run.writer.scalars({"lds_summary/ceiling": run.results["ceiling"]})
        show_frame(run.writer, "lds_summary/leaderboard", ranking)
        run.writer.figure("lds_summary/attributors", leaderboard_figure(ranking))
        datasets = run.loop.source.loader.dataset, query_source(run.data, run.make_module()).loader.dataset
        stored_leaderboard(ranking, results, run.scores, truth, *datasets, owners=[run.data]).write(run.writer.folder)


def check_subsets(run: Run) -> None:
    whole_number("retrain.num_subsets, for an LDS,", run.config.retrain.num_subsets, least=2)
