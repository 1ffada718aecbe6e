import { useMemo } from "preact/hooks";
import { type Changes, changesOf, mcnemar, sampleOf } from "../changes";
import { type Folder, isReport, type Previews, usePart } from "../data";
import { count, decimal, percent, plural, signed } from "../format";
import { type Pass, Samples } from "../pass";
import { folderName, passesOf, runName, useHere, usePreviews } from "../place";
import { Confusion, indexOf, type Rows, range, reliability, rowsOf, taskFigures } from "../rows";
import { Button, Empty, More, Notice, Panel, Pending, Select, Table } from "../widgets";

export function CompareView(pass: Pass) {
  const here = useHere();
  const { listing, run, chosen } = here;
  // Other runs by their latest passes, the most recent run first, and then this run's other passes.
  const others = [...listing.runs.filter((one) => one !== run), run].flatMap((own) =>
    passesOf(own)
      .filter((folder) => folder !== here.pass && (own === run || !folder.superseded))
      .toReversed()
      .map((folder) => ({ run: own, folder, name: `${runName(own, listing)}: ${folderName(folder, own, listing)}` })),
  );
  // Tables of the same samples are files of nearly the same size, and a part's stamp begins with that.
  const size = (folder?: Folder) => Number.parseInt(folder?.parts.predictions ?? "", 10);
  const alike = others.find((one) => Math.abs(size(one.folder) - size(here.pass)) < 100);
  const other =
    others.find((one) => one.folder.path === chosen.folder) ??
    alike ??
    others.find((one) => one.run === run) ??
    others[0];
  const { value: table, problem } = usePart(other?.folder, "predictions");
  const previews = usePreviews(other?.run ?? run, other?.folder, table?.fingerprint);
  const before = useMemo(() => table && rowsOf(table), [table]);
  const changes = useMemo(() => before && changesOf(before, pass.rows), [before, pass.rows]);
  if (!other)
    return (
      <Empty title="There is no other pass to compare with">
        {isReport
          ? "A report holds one run. TensorBoard's lit_attrib tab compares any two under its log folder."
          : "Evaluate another model on the same samples, and log it under this log folder."}
      </Empty>
    );
  const select = (
    <Select
      label="Against"
      value={other.folder.path}
      options={others.map((one) => [one.folder.path, one.name])}
      onChange={(folder) => pass.choose({ folder })}
    />
  );
  if (before && typeof changes === "object")
    return <Comparison pass={pass} before={before} changes={changes} previews={previews} select={select} />;
  return (
    <Panel title="Compare" tools={select}>
      <Pending problem={typeof changes === "string" ? changes : problem} />
    </Panel>
  );
}

interface Props {
  pass: Pass;
  before: Rows;
  changes: Changes;
  previews: Previews; // of the other pass
  select: preact.ComponentChildren;
}

function figuresOf(confusion: Confusion): Record<string, string> {
  const { rows, accuracy } = confusion;
  const ofClasses = () => ({ Accuracy: percent(accuracy), ECE: decimal(reliability(rows).ece) });
  return { ...taskFigures(confusion), ...(!rows.output && ofClasses()) };
}

/** What the two kinds of change are called, and what they mean. */
function wordsFor({ rows, unit }: Changes): Record<"fixed" | "broken", string[]> {
  if (rows.output)
    return {
      fixed: ["Closer", `${unit} with a smaller error`],
      broken: ["Further off", `${unit} with a larger error`],
    };
  if (rows.count)
    return {
      fixed: ["Fixed", `${unit} with fewer wrong pixels`],
      broken: ["Broken", `${unit} with more wrong pixels`],
    };
  return { fixed: ["Fixed", `${unit} that are now right`], broken: ["Broken", `${unit} that are now wrong`] };
}

function Comparison({ pass, before, changes, previews, select }: Props) {
  const { confusion } = pass;
  const { rows, samples } = changes;
  const { chosen } = useHere();
  const change = chosen.change ?? "fixed";
  const earlier = useMemo(() => new Confusion(before), [before]);
  const figures = useMemo(() => [earlier, confusion].map(figuresOf), [earlier, confusion]);
  const words = wordsFor(changes);
  const p = mcnemar(samples[0], samples[1]);
  const verdict =
    p >= 0.05
      ? "Neither is clearly better"
      : `This pass is ${samples[0] > samples[1] ? "better" : "worse"} on more samples`;
  const gain = (label: number) => confusion.count(label, label) - earlier.count(label, label);
  const classes = range(rows.names.length)
    .filter(gain)
    .sort((a, b) => Math.abs(gain(b)) - Math.abs(gain(a)));
  const prints = [before, rows].map((own) => own.table.fingerprint?.split(":"));
  const otherInputs = prints[0] && prints[1] && prints[0][0] === prints[1][0] && prints[0][1] !== prints[1][1];
  const lent = new Map<number, Previews[number]>();
  for (let row = 0; row < before.length; row++)
    if (previews[indexOf(before, row)]) lent.set(sampleOf(before, row), previews[indexOf(before, row)]);
  const borrowed = Object.fromEntries(
    changes[change].map((row) => [indexOf(rows, row), lent.get(sampleOf(rows, row))]),
  );
  return (
    <div class="split">
      <div class="stack">
        <Panel
          title={verdict}
          tools={select}
          hint={`${rows.output ? "The sign test" : "McNemar's exact test"} on the samples that changed gives p ${p < 0.001 ? "< 0.001" : `= ${decimal(p)}`}.`}
        >
          {otherInputs && (
            <Notice>
              The labels of these passes agree, but their inputs do not. Trust this only if they are the same samples,
              prepared differently.
            </Notice>
          )}
          <div class="stats">
            {(["fixed", "broken"] as const).map((kind) => (
              <Button
                key={kind}
                class="stat"
                pressed={kind === change}
                onClick={() => pass.choose({ ...chosen, change: kind })}
              >
                <span>{words[kind][0]}</span>
                <strong class={kind === "fixed" ? "good" : "bad"}>{count(changes[kind].length)}</strong>
                <small>{words[kind][1]}</small>
              </Button>
            ))}
          </div>
          <Table
            head={["Figure", "The other#", "This pass#"]}
            rows={Object.keys(figures[0]).map((name) => ({ cells: [name, figures[0][name], figures[1][name]] }))}
          />
        </Panel>
        {classes.length > 0 && (
          <Panel title="Recall by class" hint="The classes that changed most come first.">
            <More items={classes} step={10}>
              {(some) => (
                <Table
                  head={["Class", "The other#", "This pass#", "More right#"]}
                  rows={some.map((label) => ({
                    cells: [
                      rows.names[label],
                      percent(earlier.recall(label)),
                      percent(confusion.recall(label)),
                      signed(gain(label), count),
                    ],
                  }))}
                />
              )}
            </More>
          </Panel>
        )}
      </div>
      <Samples
        pass={{ ...pass, rows, previews: otherInputs ? pass.previews : { ...borrowed, ...pass.previews } }}
        found={changes[change]}
        title={words[change][0]}
        summary={`${plural(changes[change].length, changes.unit)}, the largest change first.${rows.count ? " Each shows its worst mistake, and its accuracy before and now." : ""}`}
        note={changes.before}
      />
    </div>
  );
}
