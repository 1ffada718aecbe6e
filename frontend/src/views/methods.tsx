import { along, Dots, Interval, Plot, type Span, spanOf } from "../charts";
import type { Leaderboard } from "../data";
import { count, decimal, download } from "../format";
import { useHere, useResult } from "../place";
import { range } from "../rows";
import { Button, Empty, Figures, Panel, Pending, Table, Tile } from "../widgets";
import { Influences } from "./blame";

const STEPS = 40; // of the histogram

export function MethodsView() {
  const { chosen, go } = useHere();
  const { value: board, problem, folder } = useResult("leaderboard");
  if (!folder)
    return (
      <Empty title="This run has no leaderboard" code="python -m lit_attrib.run +experiment=lds_mnist">
        The stage lds judges attribution methods by how well they predict real retraining.
      </Empty>
    );
  if (!board) return <Pending problem={problem} />;
  const method = (board.methods.find((one) => one.attributor === chosen.method) ?? board.methods[0]).attributor;
  const { ceiling } = board.methods[0];
  const queries = board.queries.query ?? [];
  const correlations = board.queries[`lds:${method}`] ?? [];
  const details = board.details.filter((one) => one.attributor === method);
  const detail = details.find((one) => one.query === chosen.query) ?? details[0];
  const correlation = (query: number) => decimal(correlations[queries.indexOf(query)], 2);
  const save = () =>
    download("queries.csv", [["query", "lds"], ...queries.map((query, at) => [query, correlations[at]])]);
  return (
    <div class="split">
      <div class="stack">
        <Panel
          title="Leaderboard"
          hint={`The LDS says how well a method's scores predict real retraining.${ceiling === null ? "" : ` The line marks the noise ceiling, ${decimal(ceiling)}, which a perfect method would reach.`}`}
        >
          <Ranking board={board} method={method} onClick={(name) => go({ chosen: { method: name } })} />
        </Panel>
        {detail && (
          <Panel
            title={`The queries of ${method}`}
            hint={`Each of the ${count(queries.length)} has its own correlation. These ${details.length} are evenly spread from the worst to the best.`}
            tools={<Button onClick={save}>Download all</Button>}
          >
            <Spread correlations={correlations} />
            <div class="tiles small">
              {details.map((one) => (
                <Tile
                  key={one.query}
                  preview={board.previews.queries?.[one.query]}
                  pressed={one === detail}
                  onClick={() => go({ chosen: { method, query: one.query } })}
                >
                  <span>
                    <b>{correlation(one.query)}</b>
                    <small>#{one.query}</small>
                  </span>
                </Tile>
              ))}
            </div>
          </Panel>
        )}
      </div>
      {detail ? (
        <Panel
          title={`Query #${detail.query}, with a correlation of ${correlation(detail.query)}`}
          hint="Each dot is a subset of the training data. The better the method, the closer they lie to a rising line."
        >
          <Query board={board} detail={detail} />
        </Panel>
      ) : (
        <Panel title={`The queries of ${method}`}>
          <Figures wanted={(name) => name === `lds_queries_${method}`} />
        </Panel>
      )}
    </div>
  );
}

export function Ranking({
  board,
  method,
  onClick,
}: {
  board: Leaderboard;
  method?: string;
  onClick(method: string): void;
}) {
  const span: Span = [Math.min(0, ...board.methods.map((one) => one.low ?? 0)) - 0.02, 1];
  return (
    <Table
      head={["Method", "LDS#", "95% interval", "Seconds#"]}
      rows={board.methods.map((one) => ({
        cells: [
          one.attributor,
          decimal(one.lds),
          <Interval key="lds" span={span} value={one.lds} low={one.low} high={one.high} line={one.ceiling} />,
          decimal(one.seconds, 1),
        ],
        onClick: () => onClick(one.attributor),
        pressed: one.attributor === method,
      }))}
    />
  );
}

function Spread({ correlations }: { correlations: (number | null)[] }) {
  const counts = range(STEPS).map(() => 0);
  for (const one of correlations) if (one !== null) counts[Math.min(STEPS - 1, Math.floor(((one + 1) / 2) * STEPS))]++;
  return (
    <Plot x={{ span: [-1, 1], title: "Spearman correlation" }} height={70}>
      <div class="bins">
        {counts.map((size, step) => (
          <span key={step} class="bin" title={`${count(size)} queries`}>
            <i style={{ height: along([0, Math.max(...counts)], size) }} />
          </span>
        ))}
      </div>
    </Plot>
  );
}

function Query({ board, detail }: { board: Leaderboard; detail: Leaderboard["details"][0] }) {
  const [x, y] = [detail.predicted, detail.actual].map((values) => spanOf(values));
  const samples = (["harmful", "helpful"] as const).flatMap((side) =>
    detail[side].map((index, at) => ({
      index,
      score: detail[`${side}_scores`][at],
      preview: board.previews.train?.[index],
    })),
  );
  return (
    <>
      <Plot
        x={{ span: x, title: "The subset's summed scores" }}
        y={{ span: y, title: `Retrained ${board.target}` }}
        height={220}
      >
        <Dots x={x} y={y} points={detail.predicted.map((value, at) => [value, detail.actual[at]])} />
      </Plot>
      <Influences
        titles={["Training samples that harm it most, by this method", "Training samples that help it most"]}
        samples={samples}
      />
    </>
  );
}
