import { useMemo, useState } from "preact/hooks";
import { along, Bar, Plot } from "../charts";
import { compact, count, percent } from "../format";
import { type Pass, Samples } from "../pass";
import { useHere } from "../place";
import { type Cell, inCell, isWrong, NO_PREDICTION, nameOf, pooled, range, sum, worst } from "../rows";
import { Button, More, Panel, Table } from "../widgets";

const WHOLE = 20; // classes, up to which the whole matrix is drawn
const EXCERPT = 14;
const STEPS = 50; // of the histogram under the threshold

export function ConfusionView(pass: Pass) {
  const { choose } = pass;
  const { cell } = useHere().chosen;
  const rows = useMemo(() => pooled(pass.rows), [pass.rows]);
  const found = useMemo(() => worst(rows, cell ? inCell(rows, ...cell) : (row) => isWrong(rows, row)), [rows, cell]);
  return (
    <div class="split">
      <div class="stack">
        {rows.yes && <Threshold {...pass} />}
        {rows.table.kind === "multilabel" ? <Labels {...pass} /> : <Classes {...pass} />}
      </div>
      <Samples
        pass={{ ...pass, rows }}
        found={found}
        title={cell ? cellName(pass, ...cell) : "All mistakes"}
        tools={cell && <Button onClick={() => choose({})}>All mistakes</Button>}
      />
    </div>
  );
}

export function cellName({ rows }: Pass, label: number, prediction: number): string {
  if (prediction === NO_PREDICTION) return `“${nameOf(rows, label)}” without a prediction`;
  if (rows.table.kind === "multilabel")
    return `${label === prediction ? "True" : "False"} ${prediction % 2 ? "positives" : "negatives"} of “${nameOf(rows, label | 1)}”`;
  return `“${nameOf(rows, label)}” ${label === prediction ? "predicted rightly" : `taken for “${nameOf(rows, prediction)}”`}`;
}

function Classes(pass: Pass) {
  const { rows, confusion, choose } = pass;
  const { cell } = useHere().chosen;
  const [sought, seek] = useState("");
  const fits = rows.names.map((name) => name.toLowerCase().includes(sought.trim().toLowerCase()));
  const cells = sought.trim()
    ? confusion.cells.filter((one) => fits[one.label] || fits[one.prediction])
    : confusion.confused;
  const whole = rows.names.length <= WHOLE;
  const classes = whole ? range(rows.names.length) : involved(cells.length ? cells : confusion.cells);
  return (
    <>
      <Panel
        title="Confusion matrix"
        hint={`Rows are labels, and columns are predictions. Click a cell for its samples.${whole ? "" : ` These are ${classes.length} of ${count(rows.names.length)} classes; search for any other.`}`}
        tools={
          !whole && (
            <input
              type="search"
              placeholder="Find a class"
              aria-label="Find a class"
              value={sought}
              onInput={(event) => seek(event.currentTarget.value)}
            />
          )
        }
      >
        <Matrix {...pass} classes={classes} />
      </Panel>
      {(rows.names.length > 2 || cells.some((one) => one.prediction === NO_PREDICTION)) && (
        <Panel title={sought.trim() ? `Cells of “${sought.trim()}”` : "Most confused"}>
          <More key={sought} items={cells} step={10}>
            {(some) => (
              <Table
                head={["Label", "Prediction", "Count#", "Share of the label#"]}
                rows={some.map(({ label, prediction, count: size }) => ({
                  cells: [
                    nameOf(rows, label),
                    nameOf(rows, prediction),
                    count(size),
                    percent(size / confusion.support[label]),
                  ],
                  onClick: () => choose({ cell: [label, prediction] }),
                  pressed: cell?.[0] === label && cell[1] === prediction,
                }))}
              />
            )}
          </More>
        </Panel>
      )}
    </>
  );
}

/** The classes of the fullest cells, with those that are confused next to each other. */
function involved(cells: Cell[]): number[] {
  const classes = new Set<number>();
  for (const { label, prediction } of cells) {
    if (classes.size >= EXCERPT - 1) break;
    classes.add(label).add(prediction).delete(NO_PREDICTION);
  }
  return [...classes];
}

function Matrix({ classes, ...pass }: Pass & { classes: number[] }) {
  const { rows, confusion } = pass;
  const fullest = Math.max(1, ...classes.flatMap((a) => classes.map((b) => (a === b ? 0 : confusion.count(a, b)))));
  const slanted = classes.some((own) => rows.names[own].length > 30 / classes.length);
  return (
    <div class="scrolls">
      <table
        class={`matrix ${slanted ? "slanted" : ""} ${classes.length < 6 ? "few" : ""}`}
        style={{ "--width": `${90 / classes.length}%` }}
      >
        <thead>
          <tr>
            <td />
            {classes.map((own) => (
              <th key={own} scope="col" title={rows.names[own]}>
                <span>{rows.names[own]}</span>
              </th>
            ))}
            <th scope="col" class="recall">
              Recall
            </th>
          </tr>
        </thead>
        <tbody>
          {classes.map((label) => (
            <tr key={label}>
              <th scope="row" title={rows.names[label]}>
                <span>{rows.names[label]}</span>
              </th>
              {classes.map((prediction) => (
                <td key={prediction}>
                  <CellButton
                    {...pass}
                    cell={[label, prediction]}
                    fullest={label === prediction ? confusion.support[label] : fullest}
                    narrow={classes.length > 5}
                  />
                </td>
              ))}
              <td class="recall">{percent(confusion.recall(label), 0)}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

function CellButton({
  cell,
  fullest,
  narrow,
  ...pass
}: Pass & { cell: [number, number]; fullest: number; narrow?: boolean }) {
  const chosen = useHere().chosen.cell;
  const size = pass.confusion.count(...cell);
  const name = `${cellName(pass, ...cell)}: ${count(size)}`;
  return (
    <button
      type="button"
      class={cell[0] === cell[1] ? "cell right" : "cell"}
      style={{ "--share": size / Math.max(1, fullest) }}
      disabled={!size}
      title={name}
      aria-label={name}
      aria-pressed={chosen?.[0] === cell[0] && chosen[1] === cell[1]}
      onClick={() => pass.choose({ cell })}
    >
      {size ? (narrow ? compact : count)(size) : ""}
    </button>
  );
}

/** A label's four cells. Its classes are `no` and `no + 1`. */
const outcomes = (no: number): [number, number][] => [
  [no, no + 1],
  [no + 1, no],
  [no + 1, no + 1],
  [no, no],
];

function Labels(pass: Pass) {
  const { rows, confusion } = pass;
  const mistakes = (no: number) => confusion.count(no, no + 1) + confusion.count(no + 1, no);
  // In the order of the stored threshold, so that the rows stay put while another is tried.
  const order = useMemo(
    () => range(rows.names.length / 2).sort((a, b) => mistakes(2 * b) - mistakes(2 * a)),
    [rows.table],
  );
  const fullest = Math.max(...order.map((label) => mistakes(2 * label)));
  return (
    <Panel title="Labels" hint="Those with the most mistakes come first. Click a count for its samples.">
      <More items={order} step={15}>
        {(some) => (
          <Table
            head={["Label", "False pos.#", "False neg.#", "True pos.#", "True neg.#"]}
            rows={some.map((label) => ({
              cells: [
                rows.names[2 * label + 1],
                ...outcomes(2 * label).map((cell) => (
                  <CellButton
                    key={cell.join()}
                    {...pass}
                    cell={cell}
                    fullest={cell[0] === cell[1] ? confusion.support[cell[0]] : fullest}
                  />
                )),
              ],
            }))}
          />
        )}
      </More>
    </Panel>
  );
}

function Threshold({ rows, confusion }: Pass) {
  const { place, chosen, go } = useHere();
  const stored = rows.table.threshold;
  const threshold = place.threshold ?? stored;
  const only = rows.table.kind === "multilabel" && chosen.cell ? chosen.cell[0] >> 1 : undefined;
  const histogram = useMemo(() => {
    const counts = range(STEPS).map(() => [0, 0]);
    for (let row = 0; row < rows.length; row++) {
      const yes = rows.yes?.[row] ?? Number.NaN;
      if (yes >= 0 && (only === undefined || rows.label[row] >> 1 === only))
        counts[Math.min(STEPS - 1, Math.floor(yes * STEPS))][rows.label[row] % 2]++;
    }
    return counts;
  }, [rows.table, only]);
  const labels = only === undefined ? range(rows.names.length / 2) : [only];
  const [falsePositives, , truePositives] = range(3).map((kind) =>
    sum(labels.map((label) => confusion.count(...outcomes(2 * label)[kind]))),
  );
  const precision = truePositives / (truePositives + falsePositives);
  const recall = truePositives / sum(labels.map((label) => confusion.support[2 * label + 1]));
  const [no, yes] = labels.length > 1 ? ["no", "yes"] : rows.names.slice(2 * labels[0]);
  const height = (size: number) => along([0, Math.log1p(Math.max(...histogram.flat()))], Math.log1p(size));
  const move = (to?: number) => go({ threshold: to }, { replace: true });
  return (
    <Panel
      title={`Threshold ${threshold.toFixed(2)}`}
      hint="Drag it to see what another threshold would give. The heights are logarithmic."
      tools={threshold !== stored && <Button onClick={() => move()}>Back to {stored}</Button>}
    >
      <Plot
        x={{
          span: [0, 1],
          title: labels.length > 1 ? "Probability of yes, over all labels" : `Probability of “${yes}”`,
        }}
        height={130}
      >
        <div class="mirrored">
          {histogram.map(([negatives, positives], step) => {
            const said = (step + 0.5) / STEPS > threshold;
            return (
              <span key={step}>
                <span>
                  <i class={said ? "" : "bad"} style={{ height: height(positives) }} />
                </span>
                <span>
                  <i class={said ? "bad" : ""} style={{ height: height(negatives) }} />
                </span>
              </span>
            );
          })}
          <small>Labelled {yes}</small>
          <small>Labelled {no}</small>
        </div>
        <i class="threshold" style={{ left: along([0, 1], threshold) }} />
        <input
          type="range"
          aria-label="Threshold"
          min={0}
          max={1}
          step={0.01}
          value={threshold}
          onInput={(event) => move(event.currentTarget.valueAsNumber)}
        />
      </Plot>
      <dl class="meters">
        {Object.entries({
          Precision: precision,
          Recall: recall,
          F1: (2 * precision * recall) / (precision + recall),
        }).map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{percent(value)}</dd>
            <Bar share={value || 0} />
          </div>
        ))}
      </dl>
    </Panel>
  );
}
