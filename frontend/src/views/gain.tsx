import { along, spanOf } from "../charts";
import type { Gain } from "../data";
import { brief, count, percent, signed } from "../format";
import { useResult } from "../place";
import { Empty, FolderSelect, Notice, Panel, Pending, Table } from "../widgets";

const MEASURES: Record<string, string> = {
  accuracy: "Accuracy",
  worst_class: "The worst class's recall",
  nll: "NLL",
  f1: "F1",
  mae: "MAE",
  rmse: "RMSE",
  r2: "R²",
  iou: "IoU",
  dice: "Dice",
  own: "Your measure",
};
const SHARES = ["accuracy", "worst_class"];
const VERDICTS: Record<string, string> = { helped: "The edits helped", harmed: "The edits made the model worse" };
const WAYS = { before: "No edits", after: "The edits", random: "Random edits" } as const;

type Measure = Gain["measures"][0];

export const measureName = ({ measure }: Measure) => MEASURES[measure] ?? measure.replaceAll("_", " ");
export const level = ({ measure }: Measure, value: number | null) =>
  SHARES.includes(measure) ? percent(value) : brief(value);
export const step = ({ measure }: Measure, value: number | null) =>
  SHARES.includes(measure) ? signed(value, (own) => percent(own).replace("%", "")) : signed(value);
export const unit = ({ measure }: Measure) => (SHARES.includes(measure) ? " points" : "");
export const mainMeasure = (gain: Gain) =>
  gain.measures.find((one) => one.measure === gain.figures.measure) ?? gain.measures[0];

export function GainView() {
  const { value: gain, problem, ...choice } = useResult("gain");
  if (!choice.folder)
    return (
      <Empty
        title="No edits of this run have been verified yet"
        code={'verify(loop, Edits.load("edits.csv"), test_loader).save(f"{trainer.log_dir}/gain")'}
      >
        Verifying trains the model with and without your edits, and with as many random ones. Save the result in the
        run's folder, and it appears here.
      </Empty>
    );
  if (!gain) return <Pending problem={problem} />;
  const { verdict, runs, samples, notes } = gain.figures;
  return (
    <Panel
      title={VERDICTS[verdict] ?? "The edits made no clear difference"}
      hint={`The model was trained ${runs} times in each way, and judged on ${count(samples)} test samples. Each dot is one of those models.`}
      tools={<FolderSelect {...choice} />}
    >
      {notes.map((note) => (
        <Notice key={note}>{note}</Notice>
      ))}
      <div class="columns">
        {gain.measures.map((one) => (
          <section key={one.measure}>
            <h3>
              {measureName(one)}: {step(one, one.change)}
              {unit(one)}
            </h3>
            <p class="hint">
              The 95% interval is {step(one, one.low)} to {step(one, one.high)}.
            </p>
            <Ways gain={gain} measure={one} />
          </section>
        ))}
      </div>
    </Panel>
  );
}

export function Ways({ gain, measure }: { gain: Gain; measure: Measure }) {
  const values = (way?: string) =>
    gain.runs.filter((run) => !way || run.data === way).map((run) => run[measure.measure] as number);
  const span = spanOf(values());
  return (
    <Table
      head={["Trained with", "Mean#", "Each model"]}
      rows={(["before", "after", "random"] as const).map((way) => ({
        cells: [
          WAYS[way],
          level(measure, measure[way]),
          <span key="runs" class={`interval ${way === "after" ? "" : "faint"}`}>
            {values(way).map((value, run) => (
              <i key={run} class="dot seed" style={{ left: along(span, value) }} />
            ))}
          </span>,
        ],
      }))}
    />
  );
}
