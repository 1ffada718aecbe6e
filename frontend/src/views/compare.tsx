import { useMemo } from "preact/hooks";
import { type Folder, isReport, type Previews, usePart } from "../data";
import { count, decimal, percent, precise, signed } from "../format";
import { type Pass, Samples } from "../pass";
import { folderName, passesOf, runName, useHere, usePreviews } from "../place";
import {
  Confusion,
  errorsOf,
  isWrong,
  mcnemar,
  nameOf,
  paired,
  type Rows,
  range,
  reliability,
  rowsOf,
  unitOf,
  worst,
} from "../rows";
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
  const other = others.find((one) => one.folder.path === chosen.folder) ?? alike ?? others[0];
  const { value: table, problem } = usePart(other?.folder, "predictions");
  const previews = usePreviews(other?.run ?? run, other?.folder, table?.fingerprint);
  const before = useMemo(() => table && rowsOf(table), [table]);
  const partner = useMemo(() => before && paired(before, pass.rows), [before, pass.rows]);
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
  if (before && Array.isArray(partner))
    return <Changes pass={pass} before={before} partner={partner} previews={previews} select={select} />;
  return (
    <Panel title="Compare" tools={select}>
      <Pending problem={typeof partner === "string" ? partner : problem} />
    </Panel>
  );
}

interface Props {
  pass: Pass;
  before: Rows;
  partner: number[];
  previews: Previews;
  select: preact.ComponentChildren;
}

function figuresOf(rows: Rows): Record<string, string> {
  if (rows.output)
    return Object.fromEntries(Object.entries(errorsOf(rows)).map(([name, value]) => [name, precise(value)]));
  return { Accuracy: percent(new Confusion(rows).accuracy), ECE: decimal(reliability(rows).ece) };
}

function Changes({ pass, before, partner, previews, select }: Props) {
  const { rows, confusion } = pass;
  const { chosen } = useHere();
  const change = chosen.change ?? "fixed";
  const { changed, samples, earlier, figures } = useMemo(() => {
    const cost = (own: Rows, row: number) => (own.output ? own.loss[row] : Number(isWrong(own, row)));
    const step = (row: number) => cost(before, partner[row]) - cost(rows, row);
    // The labels or positions of one sample are not independent, so the test counts samples.
    const bySample = new Map<number, number>();
    for (const row of range(rows.length).filter(step)) {
      const sample = rows.table.columns.source_index[rows.at[row]];
      bySample.set(sample, (bySample.get(sample) ?? 0) + step(row));
    }
    const shift = (row: number) => Math.abs(before.loss[partner[row]] - rows.loss[row]);
    const [fixed, broken] = [1, -1].map((sign) =>
      worst(rows, (row) => sign * step(row) > 0).sort((a, b) => shift(b) - shift(a)),
    );
    return {
      changed: { fixed, broken },
      samples: [1, -1].map((sign) => [...bySample.values()].filter((net) => sign * net > 0).length),
      earlier: new Confusion(before),
      figures: [before, rows].map(figuresOf),
    };
  }, [rows, before, partner]);
  const titles = rows.output ? { fixed: "Closer", broken: "Further off" } : { fixed: "Fixed", broken: "Broken" };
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
  const borrowed = Object.fromEntries(
    changed[change].map((row) => [
      rows.table.columns.index[rows.at[row]],
      previews[before.table.columns.index[before.at[partner[row]]]],
    ]),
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
                <span>{titles[kind]}</span>
                <strong class={kind === "fixed" ? "good" : "bad"}>{count(changed[kind].length)}</strong>
                <small>
                  {unitOf(rows)} that {rows.output ? "" : "only "}
                  {kind === "fixed" ? "this pass" : "the other"} has {rows.output ? "closer" : "right"}
                </small>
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
        pass={{ ...pass, previews: otherInputs ? pass.previews : { ...borrowed, ...pass.previews } }}
        found={changed[change]}
        title={titles[change]}
        note={(row) =>
          `before: ${rows.output ? precise(before.prediction[partner[row]]) : nameOf(rows, before.prediction[partner[row]])}`
        }
      />
    </div>
  );
}
