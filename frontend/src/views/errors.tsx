import { useMemo } from "preact/hooks";
import { along, Diagonal, Dots, Plot, spanOf } from "../charts";
import { brief, count, precise } from "../format";
import { type Pass, Samples } from "../pass";
import { useHere } from "../place";
import { errorOf, errorsOf, type Rows, range, worst } from "../rows";
import { Button, Panel, Select } from "../widgets";

const STEPS = 25; // of the histogram; an odd number, so that one bar is centred on zero
const MOST_DOTS = 1500;

export function ErrorsView(pass: Pass) {
  const { rows, choose } = pass;
  const { output = 0, bin } = useHere().chosen;
  const own = useMemo(() => worst(rows, (row) => rows.output?.[row] === output), [rows, output]);
  const reach = Math.max(
    ...spanOf(
      own.map((row) => errorOf(rows, row)),
      0,
    ).map(Math.abs),
  );
  const bins = range(STEPS).map((): number[] => []);
  for (const row of own)
    bins[Math.min(STEPS - 1, Math.floor(((errorOf(rows, row) / reach + 1) / 2) * STEPS))]?.push(row);
  const binName = (step: number) =>
    `Errors from ${[step, step + 1].map((edge) => brief(reach * ((2 * edge) / STEPS - 1))).join(" to ")}`;
  const tallest = Math.sqrt(Math.max(...bins.map((one) => one.length)));
  const { MAE, RMSE } = errorsOf(rows, output);
  return (
    <div class="split">
      <div class="stack">
        <Panel
          title="Errors"
          hint={`The MAE is ${precise(MAE)} and the RMSE ${precise(RMSE)}. Heights are square roots of counts. Click a bar for its samples.`}
          tools={
            rows.names.length > 1 && (
              <Select
                label="Output"
                value={String(output)}
                options={rows.names.map((name, at) => [String(at), name])}
                onChange={(at) => choose({ output: Number(at) })}
              />
            )
          }
        >
          <Plot x={{ span: [-reach, reach], title: "Prediction minus label" }} height={130}>
            <div class="bins">
              {bins.map((members, step) => (
                <Button
                  key={step}
                  class="bin"
                  title={`${binName(step)}: ${count(members.length)}`}
                  pressed={step === bin}
                  onClick={() => choose({ output, bin: step })}
                >
                  <i style={{ height: along([0, tallest], Math.sqrt(members.length)) }} />
                </Button>
              ))}
            </div>
          </Plot>
        </Panel>
        <Panel title="Predictions against labels" hint="A perfect model's dots would lie on the diagonal.">
          <Scatter rows={rows} output={output} height={280} />
        </Panel>
      </div>
      <Samples
        pass={pass}
        found={bin === undefined ? own : bins[bin]}
        title={bin === undefined ? "All errors" : binName(bin)}
        tools={bin !== undefined && <Button onClick={() => choose({ output })}>All errors</Button>}
      />
    </div>
  );
}

export function Scatter({ rows, output, height }: { rows: Rows; output: number; height: number }) {
  const own = range(rows.length).filter(
    (row) => rows.output?.[row] === output && Number.isFinite(rows.prediction[row]),
  );
  const every = Math.ceil(own.length / MOST_DOTS);
  const points = own.filter((_, at) => at % every === 0).map((row) => [rows.label[row], rows.prediction[row]]);
  const span = spanOf(points.flat(), 0.04);
  const of = rows.names.length > 1 ? ` of ${rows.names[output]}` : "";
  return (
    <Plot x={{ span, title: `Label${of}` }} y={{ span, title: "Prediction" }} height={height}>
      <Dots x={span} y={span} points={points} />
      <Diagonal />
    </Plot>
  );
}
