import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import { Bar } from "../charts";
import { type Finding, type Folder, type Parts, usePart, useParts } from "../data";
import { count, decimal, percent, precise } from "../format";
import { Limits, type Pass, previewOf, RowTile, showable, usePass } from "../pass";
import { type Chosen, foldersWith, passesOf, useHere, useResult, type View } from "../place";
import { errorsOf, inCell, isWrong, pooled, reliability, taskFigures, unitOf, wilson, worst } from "../rows";
import { Button, Empty, Figures, Notice, Panel, Pending, Sample, Stat, Table } from "../widgets";
import { MistakeTile, ProofTable } from "./blame";
import { Reliability } from "./confidence";
import { cellName } from "./confusion";
import { Scatter } from "./errors";
import { level, mainMeasure, measureName, step, unit, Ways } from "./gain";
import { Ranking } from "./methods";
import { SuspectTile } from "./review";
import { inSlice } from "./slices";
import { FailedCase, isFile, testName, worstFirst } from "./tests";
import { WorstList } from "./worst";

const STRIP = 6; // samples that a finding shows

interface Context {
  pass?: Pass;
  folder?: Folder; // which holds the finding's evidence
  open(chosen?: Chosen): void;
}
interface Subject {
  title: string;
  part: keyof Parts;
  view: View;
  link: string;
  evidence(context: Context): ComponentChildren;
}

const SUBJECTS: Record<string, Subject | undefined> = {
  regression: { title: "Errors", part: "predictions", view: "errors", link: "See all errors", evidence: Residuals },
  worst: { title: "Worst samples", part: "worst", view: "worst", link: "See more of them", evidence: WorstSamples },
  classification: {
    title: "Accuracy",
    part: "predictions",
    view: "confusion",
    link: "See all mistakes",
    evidence: WeakestClasses,
  },
  confusion: {
    title: "Confusion",
    part: "predictions",
    view: "confusion",
    link: "Open the confusion matrix",
    evidence: ConfusedPairs,
  },
  calibration: {
    title: "Confidence",
    part: "predictions",
    view: "confidence",
    link: "Open the reliability diagram",
    evidence: Calibration,
  },
  slices: { title: "Slices", part: "slices", view: "slices", link: "See all slices", evidence: WeakestSlice },
  behavior: { title: "Behaviour", part: "behavior", view: "tests", link: "See all tests", evidence: FailedTests },
  blame: { title: "Blame", part: "blame", view: "blame", link: "See the samples behind them", evidence: Mistakes },
  proof: { title: "Proof", part: "blame", view: "blame", link: "See the blamed samples", evidence: Proof },
  lds: {
    title: "Attribution methods",
    part: "leaderboard",
    view: "methods",
    link: "Open their queries",
    evidence: Methods,
  },
  audit: { title: "Audit", part: "queue", view: "review", link: "Review the suspects", evidence: Suspects },
  curation: { title: "Labels", part: "queue", view: "review", link: "Review the suspects", evidence: Suspects },
  gain: { title: "Gain", part: "gain", view: "gain", link: "See all measures", evidence: Gained },
};
const ORDER = Object.keys(SUBJECTS);
const WITHOUT_WORDS = ["worst", "slices", "behavior", "blame", "lds"];
const OF_A_PASS = ["caveats", "regression", "worst", "classification", "confusion", "calibration", "slices"];

/** A subject may begin with a callback's name, and end in its loader's number. */
function kindOf({ subject }: Finding): string {
  const kind = subject.split("/")[0].split("_").at(-1) ?? "";
  return ORDER.includes(kind) || kind === "caveats" ? kind : subject;
}

export function FindingsView() {
  const { run, pass: current } = useHere();
  const { pass, problem } = usePass();
  const [figures, showFigures] = useState(false);
  const passes = passesOf(run);
  // The run's own file repeats what its callbacks found, so it comes last.
  const folders = foldersWith(run, "findings")
    .filter((one) => one === current || !(one.superseded || (passes.includes(one) && one.path !== run.name)))
    .sort((a, b) => Number(a.path === run.name) - Number(b.path === run.name));
  const loaded = useParts(folders, "findings");
  const stored = loaded.flatMap(({ value }, at) =>
    (value?.findings ?? [])
      .filter((one) => !current || folders[at] === current || !(one.heading && OF_A_PASS.includes(kindOf(one))))
      .map((one) => ({ ...one, folder: folders[at] })),
  );
  const worded = [
    ...(pass && current && !current.parts.findings ? undrawn(pass).map((one) => ({ ...one, folder: current })) : []),
    ...stored,
  ];
  // Results that nothing has put into words, such as those of a run that is still going, get a card too.
  const unworded = WITHOUT_WORDS.flatMap((subject) => {
    const { part } = SUBJECTS[subject] as Subject;
    const folder = foldersWith(run, part).findLast((one) => one === current || !OF_A_PASS.includes(subject));
    const wanted =
      folder && !worded.some((one) => kindOf(one) === subject) && !(subject === "worst" && pass?.rows.output);
    return wanted ? [{ subject, heading: "", sentences: [], folder }] : [];
  });
  const isFirst = (one: Finding) => worded.find((other) => other.sentences.join() === one.sentences.join()) === one;
  const findings = [...worded.filter(isFirst), ...(loaded.every((one) => one.value || one.problem) ? unworded : [])];
  const isCaveat = (one: Finding) => ["run", "caveats"].includes(kindOf(one));
  const rank = (one: Finding) => (ORDER.includes(kindOf(one)) ? ORDER.indexOf(kindOf(one)) : ORDER.length);
  const problems = [problem, ...loaded.map((one) => one.problem)].filter(Boolean);
  const waiting = loaded.some((one) => !one.value && !one.problem) || (current && !pass && !problem);
  return (
    <div class="stack">
      {[...new Set([...problems, ...findings.filter(isCaveat).flatMap((one) => one.sentences)])].map((sentence) => (
        <Notice key={sentence}>{sentence}</Notice>
      ))}
      {pass && <Limits rows={pass.rows} />}
      <Headlines pass={pass} waiting={Boolean(current && !pass && !problem)} />
      <div class="cards">
        {findings
          .filter((one) => !isCaveat(one))
          .sort((a, b) => rank(a) - rank(b))
          .map((one) => (
            <Card key={`${one.folder.path} ${one.subject} ${one.sentences[0]}`} finding={one} pass={pass} />
          ))}
      </div>
      {!findings.length &&
        !problems.length &&
        (waiting ? (
          <Pending />
        ) : (
          <Empty title="Nothing has been put into words yet">
            The views above show what this run has stored so far.
          </Empty>
        ))}
      {foldersWith(run, "figures").length > 0 && (
        <details onToggle={(event) => showFigures(event.currentTarget.open)}>
          <summary>All figures, as they were saved</summary>
          {figures && <Figures wanted={() => true} />}
        </details>
      )}
    </div>
  );
}

/** During a fit, most passes store their predictions and no words. */
function undrawn(pass: Pass): Finding[] {
  const { rows, confusion } = pass;
  const { partial, caveats } = rows.table;
  const said: Record<string, string[]> = {
    caveats: [...(partial ? [`PARTIAL: the evaluation was stopped, because ${partial}.`] : []), ...caveats],
  };
  if (rows.length && rows.output) said.regression = [`The mean absolute error is ${precise(errorsOf(rows).MAE)}.`];
  else if (rows.length) {
    said.classification = [`Accuracy is ${percent(confusion.accuracy)}.`];
    said.confusion = confusion.confused
      .slice(0, 1)
      .map((one) => `The commonest mistake is ${cellName(pass, one.label, one.prediction)} (${count(one.count)}).`);
    said.calibration = [`The ECE is ${decimal(reliability(rows).ece)}.`];
  }
  return Object.entries(said).flatMap(([subject, sentences]) =>
    sentences.length ? [{ subject, heading: "", sentences }] : [],
  );
}

function Card({ finding, pass }: { finding: Finding & { folder: Folder }; pass?: Pass }) {
  const { run, pass: current, go } = useHere();
  const kind = kindOf(finding);
  const subject = SUBJECTS[kind];
  const holders = subject ? foldersWith(run, subject.part) : [];
  const folder = OF_A_PASS.includes(kind)
    ? holders.find((one) => one === current)
    : (holders.find((one) => one === finding.folder) ?? holders.at(-1));
  const open = (chosen?: Chosen) =>
    go({
      view: subject?.view,
      threshold: undefined,
      chosen: { ...(OF_A_PASS.includes(kind) ? {} : { folder: folder?.path }), ...chosen },
    });
  // Which logged figures are undefined matters beside those figures, and the tab shows none of them.
  const words = finding.sentences.filter((sentence) => !sentence.startsWith("These figures are NaN"));
  const name = kind.replaceAll("_", " ") || "other";
  const title = subject?.title ?? name[0].toUpperCase() + name.slice(1);
  return (
    <Panel title={title} tools={!OF_A_PASS.includes(kind) && <span class="hint">{finding.heading}</span>}>
      {words.length > 0 && <p class="words">{words.join(" ")}</p>}
      {subject && folder ? (
        <>
          <subject.evidence pass={pass} folder={folder} open={open} />
          <Button class="link" onClick={() => open()}>
            {subject.link} →
          </Button>
        </>
      ) : (
        kind && <Figures wanted={(figure) => figure.startsWith(kind)} />
      )}
    </Panel>
  );
}

function Headlines({ pass, waiting }: { pass?: Pass; waiting: boolean }) {
  const { go } = useHere();
  const gain = useResult("gain").value;
  const tests = useResult("behavior").value?.tests;
  const best = useResult("leaderboard").value?.methods[0];
  const labels = useResult("queue").value?.figures;
  const ece = useMemo(() => (pass && !pass.rows.output ? reliability(pass.rows).ece : undefined), [pass?.rows]);
  const figures = useMemo(() => (pass?.rows.length ? taskFigures(pass.confusion) : {}), [pass?.confusion]);
  const to = (view: View) => () => go({ view, chosen: {}, threshold: undefined });
  const measure = gain && mainMeasure(gain);
  const { rows, confusion } = pass ?? {};
  return (
    <div class="stats">
      {waiting &&
        ["Accuracy", "Mistakes", "ECE"].map((name) => (
          <Stat key={name} name={name} value="…">
            &nbsp;
          </Stat>
        ))}
      {rows &&
        Object.entries(figures).map(([name, value]) => (
          <Stat key={name} name={name} value={value} onClick={to(rows.output ? "errors" : "worst")}>
            over all {unitOf(rows)}
          </Stat>
        ))}
      {rows && confusion && confusion.total > 0 && (
        <>
          <Stat name="Accuracy" value={percent(confusion.accuracy)} onClick={to("confusion")}>
            {unitOf(rows) === "samples"
              ? `95% interval ${wilson(rows.length - confusion.mistakes, rows.length + rows.table.unlisted)
                  .map((end) => percent(end))
                  .join(" to ")}`
              : `over all ${unitOf(rows)}`}
          </Stat>
          <Stat name="Mistakes" value={count(confusion.mistakes)} onClick={to("confusion")}>
            of {count(confusion.total)} {unitOf(rows)}
          </Stat>
          <Stat name="ECE" value={decimal(ece)} onClick={to("confidence")}>
            confidence against accuracy
          </Stat>
        </>
      )}
      {tests && (
        <Stat
          name="Tests passed"
          value={count(tests.filter((test) => test.status === "passed").length)}
          onClick={to("tests")}
        >
          of {tests.length} behavioural tests
        </Stat>
      )}
      {best && (
        <Stat name="Best LDS" value={decimal(best.lds)} onClick={to("methods")}>
          {best.attributor}
        </Stat>
      )}
      {labels?.estimated_wrong != null && (
        <Stat name="Wrong labels" value={`≈ ${count(labels.estimated_wrong)}`} onClick={to("review")}>
          of {count(labels.samples)} samples
        </Stat>
      )}
      {measure && (
        <Stat
          name="Gain from the edits"
          value={step(measure, measure.change) + unit(measure)}
          tone={({ helped: "good", harmed: "bad" } as const)[gain.figures.verdict]}
          onClick={to("gain")}
        >
          {measureName(measure)}, {level(measure, measure.before)} to {level(measure, measure.after)}
        </Stat>
      )}
    </div>
  );
}

function Residuals({ pass }: Context) {
  return pass && <Scatter rows={pass.rows} output={0} height={160} />;
}

function WorstSamples({ folder }: Context) {
  const found = usePart(folder, "worst").value;
  return found && <WorstList found={found} most={2} />;
}

function WeakestClasses({ pass, open }: Context) {
  if (!pass) return null;
  const { rows, confusion } = pass;
  const cellOf = (label: number): [number, number] => [
    label,
    confusion.confused.find((one) => one.label === label)?.prediction ?? label,
  ];
  return (
    <Table
      head={["Weakest classes", "Recall#", "", "Count#"]}
      rows={confusion.weakest.slice(0, 5).map((label) => ({
        cells: [
          rows.names[label],
          percent(confusion.recall(label), 0),
          <Bar key="recall" share={confusion.recall(label)} />,
          count(confusion.support[label]),
        ],
        onClick: () => open({ cell: cellOf(label) }),
      }))}
    />
  );
}

function ConfusedPairs({ pass: given, open }: Context) {
  const rows = useMemo(() => given && pooled(given.rows), [given?.rows]);
  const pass = given && rows && { ...given, rows };
  return pass?.confusion.confused.slice(0, 3).map(({ label, prediction, count: size }) => (
    <Button key={`${label} ${prediction}`} class="pair" onClick={() => open({ cell: [label, prediction] })}>
      <span>
        {cellName(pass, label, prediction)} <small>({count(size)})</small>
      </span>
      <span class="thumbnails">
        {showable(pass, worst(pass.rows, inCell(pass.rows, label, prediction)))
          .slice(0, 4)
          .map((row) => (
            <Sample key={row} preview={previewOf(pass, row)} />
          ))}
      </span>
    </Button>
  ));
}

function Calibration({ pass, open }: Context) {
  return pass && <Reliability rows={pass.rows} height={120} onClick={(bin) => open({ bin })} />;
}

function WeakestSlice({ pass, folder, open }: Context) {
  const found = usePart(folder, "slices").value;
  const slice = found?.slices.find((one) => one.weak)?.slice;
  if (!pass || !found) return null;
  if (slice === undefined) return <p class="hint">None of the {count(found.slices.length)} slices is weak.</p>;
  const mistakes = inSlice(pass.rows, found, slice).filter((row) => isWrong(pass.rows, row));
  return (
    <div class="tiles strip">
      {showable(pass, mistakes)
        .slice(0, STRIP)
        .map((row) => (
          <RowTile key={row} pass={pass} row={row} onClick={() => open({ slice })} />
        ))}
    </div>
  );
}

function FailedTests({ folder, open }: Context) {
  const tests = worstFirst(usePart(folder, "behavior").value?.tests ?? []).filter(
    (one) => one.status !== "passed" && one.cases.length,
  );
  return tests.slice(0, 3).map((test) => (
    <Button key={test.id} class="pair" onClick={() => open({ test: test.id })}>
      <span>
        {testName(test)} <small>{percent(test.failure_rate)} fail</small>
      </span>
      {!isFile(test.cases[0]) && <FailedCase test={test} failed={test.cases[0]} />}
    </Button>
  ));
}

function Mistakes({ folder, open }: Context) {
  const blame = usePart(folder, "blame").value;
  return (
    <div class="tiles strip">
      {blame?.errors.slice(0, STRIP).map((error) => (
        <MistakeTile key={error.query} blame={blame} error={error} onClick={() => open({ query: error.query })} />
      ))}
    </div>
  );
}

function Proof({ folder }: Context) {
  const blame = usePart(folder, "blame").value;
  return blame && <ProofTable blame={blame} brief />;
}

function Methods({ folder, open }: Context) {
  const board = usePart(folder, "leaderboard").value;
  return board && <Ranking board={board} onClick={(method) => open({ method })} />;
}

function Suspects({ folder, open }: Context) {
  const queue = usePart(folder, "queue").value;
  return (
    <div class="tiles strip">
      {queue?.suspects.slice(0, STRIP).map((suspect) => (
        <SuspectTile
          key={suspect.index}
          queue={queue}
          naming={{ kind: queue.kind, names: queue.class_names }}
          suspect={suspect}
          onClick={() => open()}
        />
      ))}
    </div>
  );
}

function Gained({ folder }: Context) {
  const gain = usePart(folder, "gain").value;
  return gain && <Ways gain={gain} measure={mainMeasure(gain)} />;
}
