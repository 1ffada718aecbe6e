import { useMemo } from "preact/hooks";
import { along, Diagonal, Plot } from "../charts";
import { count, decimal, percent, plural } from "../format";
import { type Pass, Samples } from "../pass";
import { useHere } from "../place";
import { BINS, binOf, type Rows, reliability, unitOf, wilson, worst } from "../rows";
import { Button, Panel, Table } from "../widgets";

const whole = (share: number) => percent(share, 0);
const binName = (bin: number) => `${whole(bin / BINS)} to ${whole((bin + 1) / BINS)}`;

export function ConfidenceView(pass: Pass) {
  const { rows, choose } = pass;
  const { bins, ece } = useMemo(() => reliability(rows), [rows]);
  const gaps = bins.map((one) => Math.abs(one.right - one.confidence));
  const bin = useHere().chosen.bin ?? gaps.indexOf(Math.max(...gaps));
  const found = useMemo(() => worst(rows, (row) => binOf(rows, row) === bin), [rows, bin]);
  // The labels, tokens or pixels of one sample are not independent, which an interval would assume.
  const independent = rows.table.kind === "classes";
  const filled = bins.map((one, number) => ({ ...one, number })).filter((one) => one.count);
  return (
    <div class="split">
      <Panel
        title="Reliability"
        hint={`If the model's confidence can be trusted, each bar ends at the diagonal; the hatched part is what it misses by. Over these ${BINS} bins, the ECE is ${decimal(ece)}. Click a bar for its samples.`}
      >
        <Reliability rows={rows} bin={bin} height={280} onClick={(own) => choose({ bin: own })} />
        <Table
          head={["Bin", "Count#", "Confidence#", "Accuracy#", ...(independent ? ["95% interval#"] : [])]}
          rows={filled.toReversed().map((one) => ({
            cells: [
              binName(one.number),
              count(one.count),
              percent(one.confidence / one.count),
              percent(one.right / one.count),
              ...(independent ? [wilson(one.right, one.count).map(whole).join(" to ")] : []),
            ],
            onClick: () => choose({ bin: one.number }),
            pressed: one.number === bin,
          }))}
        />
      </Panel>
      <Samples pass={pass} found={found} title={`Confidence from ${binName(bin)}`} />
    </div>
  );
}

export function Reliability(props: { rows: Rows; bin?: number; height: number; onClick(bin: number): void }) {
  const { rows } = props;
  const { bins } = useMemo(() => reliability(rows), [rows]);
  const up = (share: number) => along([0, 1], share);
  return (
    <Plot
      x={{ span: [0, 1], title: "Confidence", show: whole }}
      y={{ span: [0, 1], title: "Accuracy", show: whole }}
      height={props.height}
    >
      <div class="bins">
        {bins.map(({ count: size, right, confidence }, bin) => {
          if (!size) return <span key={bin} />;
          const [accuracy, claimed] = [right / size, confidence / size];
          const title = `${binName(bin)}: ${percent(accuracy)} of ${plural(size, unitOf(rows))} are right`;
          return (
            <Button
              key={bin}
              class={size < 10 ? "bin sparse" : "bin"}
              title={title}
              pressed={bin === props.bin}
              onClick={() => props.onClick(bin)}
            >
              <i style={{ height: up(accuracy) }} />
              <i
                class={claimed > accuracy ? "gap over" : "gap"}
                style={{ bottom: up(Math.min(accuracy, claimed)), height: up(Math.abs(accuracy - claimed)) }}
              />
            </Button>
          );
        })}
      </div>
      <Diagonal />
    </Plot>
  );
}
