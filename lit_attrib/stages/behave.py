"""Run a frozen behavioural suite on the full model."""

from lit_attrib import behavior
from lit_attrib.behavior import display
from lit_attrib.behavior.running import left_to_built_in_judges
from lit_attrib.behavior.scored import rate
from lit_attrib.reports.findings import on_behavior
from lit_attrib.stages.state import Run
from lit_attrib.stages.suite import model_options

_WORST = 5


def behave(run: Run) -> None:
    model = behavior.Model(run.module, datamodule=run.data, **model_options(run.settings.get("behavior")))
    results = behavior.run(run.suite, model, progress=True)
    results.save(run.folder / "behavior" / "results.json")
    run.writer.scalars(display.scalars(results))
    display.write_tables(results, run.writer, _WORST)
    display.draw_pictures(results, run.writer, _WORST)
    run.results["behavior"] = results.to_dict(cases=False)
    scored = list(results.tests.values())
    run.writer.say("behavior", *on_behavior(scored))
    rows = [[test.id.partition("::")[2], test.failed, rate(test), test.status] for test in scored]
    run.tables += [results.coverage(), [["behavioural test", "failed", "failure rate (95%)", "result"], *rows]]


def check_suite(run: Run) -> None:
    behavior.Model(list.copy, **model_options(run.settings.get("behavior")))  # so that bad options fail here
    left_to_built_in_judges(run.suite, ())
