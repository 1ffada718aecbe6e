import { useMemo } from "preact/hooks";
import { Interval } from "../charts";
import { type Slices, usePart } from "../data";
import { count, percent } from "../format";
import { type Pass, Samples } from "../pass";
import { useHere } from "../place";
import { indexOf, type Rows, sum, worst } from "../rows";
import { Empty, More, Panel, Pending, Table } from "../widgets";

export function SlicesView(pass: Pass) {
  const folder = useHere().pass;
  const { value, problem } = usePart(folder, "slices");
  if (!folder?.parts.slices)
    return (
      <Empty title="This pass has no slices" code="Trainer(callbacks=[Diagnostics(), ErrorSliceMonitor()])">
        A slice is a group of samples that look alike to the model. This callback finds the groups in which it fails
        most.
      </Empty>
    );
  return value ? <SliceList pass={pass} found={value} /> : <Pending problem={problem} />;
}

export function inSlice(rows: Rows, found: Slices, slice: number): number[] {
  const members = new Set(Array.from(found.index).filter((_, at) => found.slice[at] === slice));
  return worst(rows, (row) => members.has(indexOf(rows, row)));
}

function SliceList({ pass, found }: { pass: Pass; found: Slices }) {
  const { slices } = found;
  const slice = useHere().chosen.slice ?? slices[0]?.slice;
  const members = useMemo(() => inSlice(pass.rows, found, slice), [pass.rows, found, slice]);
  const overall = sum(slices.map((one) => one.errors)) / sum(slices.map((one) => one.size));
  return (
    <div class="split">
      <Panel
        title="Slices"
        hint={`Groups of similar samples. Half of the samples formed them, and the other half gives these figures. A weak slice fails significantly more often than the rest; the line marks the overall ${percent(overall)}.`}
      >
        <More items={slices} step={20}>
          {(some) => (
            <Table
              head={["Slice", "Wrong#", "Error rate, with its 95% interval", "Commonest mistake"]}
              rows={some.map((one) => ({
                cells: [
                  <>
                    {one.slice} {one.weak && <span class="badge bad">weak</span>}
                  </>,
                  `${count(one.errors)} of ${count(one.size)}`,
                  <Interval
                    key="rate"
                    span={[0, 1]}
                    value={one.error_rate}
                    low={one.low}
                    high={one.high}
                    line={overall}
                    tone={one.weak ? "bad" : ""}
                  />,
                  one.errors ? `${one.label} as ${one.prediction}` : "",
                ],
                onClick: () => pass.choose({ slice: one.slice }),
                pressed: one.slice === slice,
              }))}
            />
          )}
        </More>
      </Panel>
      <Samples pass={pass} found={members} title={`Slice ${slice}, from both halves`} />
    </div>
  );
}
