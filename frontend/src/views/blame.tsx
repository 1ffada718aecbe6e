import { Bar, Interval, spanOf } from "../charts";
import type { Blame, Preview } from "../data";
import { count, decimal, percent, signed, visible } from "../format";
import { useHere, useResult } from "../place";
import { indexOf, nameOf, type Rows } from "../rows";
import { Empty, Figures, FolderSelect, Panel, Pending, Table, Tile, Verdict } from "../widgets";

type Mistake = Blame["errors"][0];

/** A blame does not say which loader it is of, so all that it knows of a mistake must agree. */
export function explains(error: Mistake, rows: Rows, row: number): boolean {
  const agrees = (said: string, value: number) =>
    rows.output
      ? Math.abs(Number(said.split(" ").at(-1)) - value) <= 1e-4 * Math.abs(value)
      : said === (rows.table.kind === "tokens" ? rows.table.class_names[value] : nameOf(rows, value));
  const sure = rows.table.kind !== "classes" || Math.abs((error.confidence ?? 0) - rows.confidence[row]) < 0.01;
  return (
    sure &&
    error.query === indexOf(rows, row) &&
    agrees(error.label, rows.label[row]) &&
    agrees(error.prediction, rows.prediction[row])
  );
}

export function BlameView() {
  const { chosen, go } = useHere();
  const { value: blame, problem, ...choice } = useResult("blame");
  if (!choice.folder)
    return (
      <Empty
        title="No mistake of this run has been traced yet"
        code={
          'found = blame(module, train_loader, val_loader, loop)\nfound.prove()\nfound.save(f"{trainer.log_dir}/blame")'
        }
      >
        Blame finds the training samples behind the worst mistakes. Save it in the run's folder, and it appears here.
      </Empty>
    );
  if (!blame) return <Pending problem={problem} />;
  const error = blame.errors.find((one) => one.query === chosen.query) ?? blame.errors[0];
  return (
    <div class="split">
      <div class="stack">
        <Panel
          title="Mistakes"
          hint="The worst first. Choose one to see the training samples behind it."
          tools={<FolderSelect {...choice} />}
        >
          <div class="tiles">
            {blame.errors.map((one) => (
              <MistakeTile
                key={one.query}
                blame={blame}
                error={one}
                pressed={one === error}
                onClick={() => go({ chosen: { ...chosen, query: one.query } })}
              />
            ))}
          </div>
        </Panel>
        <Proof blame={blame} />
      </div>
      <Panel
        title={`Why “${visible(error.label)}” is taken for “${visible(error.prediction)}” in #${error.query}`}
        hint={`Each training sample is shown with its own label, and with its score${blame.method ? ` by ${blame.method}` : ""}.`}
      >
        <Causes blame={blame} query={error.query} />
        {!blame.previews.train && <Figures wanted={(name) => name.startsWith("blame_")} />}
      </Panel>
    </div>
  );
}

export function MistakeTile({
  blame,
  error,
  ...rest
}: {
  blame: Blame;
  error: Mistake;
  pressed?: boolean;
  onClick(): void;
}) {
  return (
    <Tile preview={blame.previews.queries?.[error.query]} {...rest}>
      <Verdict
        label={visible(error.label)}
        said={visible(error.prediction)}
        place={`#${error.query}`}
        figure={error.confidence === null ? "" : percent(error.confidence, 0)}
      />
    </Tile>
  );
}

export function Causes({ blame, query }: { blame: Blame; query: number }) {
  const own = blame.samples
    .filter((one) => one.query === query)
    .map((one) => ({ ...one, preview: blame.previews.train?.[one.index] }));
  return (
    <Influences
      titles={["Training samples that pushed towards the mistake", "Training samples that pushed back"]}
      samples={own}
    />
  );
}

/** The training samples that lower a query's target, and then those that raise it. */
export function Influences(props: {
  titles: string[];
  samples: { index: number; score: number; label?: string; preview?: Preview }[];
}) {
  const strongest = Math.max(...props.samples.map((one) => Math.abs(one.score)));
  return props.titles.map((title, helps) => {
    const tone = helps ? "good" : "bad";
    const side = props.samples.filter((one) => one.score > 0 === Boolean(helps));
    return (
      <section key={title}>
        <h3 class={tone}>{title}</h3>
        {!side.length && <p class="hint">There are none.</p>}
        <div class="tiles">
          {side.map((one) => (
            <Tile key={one.index} preview={one.preview} title={one.label}>
              <span>
                <b>{one.label}</b>
                <small>#{one.index}</small>
              </span>
              <span>
                <Bar share={Math.abs(one.score) / strongest} tone={tone} />
                <small>{signed(one.score)}</small>
              </span>
            </Tile>
          ))}
        </div>
      </section>
    );
  });
}

const REMOVED: Record<string, string> = { nothing: "Nothing", blamed: "The blamed", random: "Random ones" };

function Proof({ blame }: { blame: Blame }) {
  if (!blame.proof.length)
    return (
      <Panel
        title="Proof"
        hint="This blame has not been proved. Call prove() before you save it, to retrain without the blamed samples."
      />
    );
  return (
    <Panel
      title="Proof"
      hint="The model was trained again without some samples. If the blame is right, leaving out the blamed raises the mistakes' margin, and leaving out random ones does not."
    >
      <ProofTable blame={blame} />
    </Panel>
  );
}

export function ProofTable({ blame: { proof, errors }, brief }: { blame: Blame; brief?: boolean }) {
  const span = spanOf([0, ...proof.flatMap((one) => [one.low, one.high])]);
  return (
    <Table
      head={["Left out", "Fixed#", ...(brief ? [] : ["Accuracy#"]), "Margin#", brief ? "" : "95% interval"]}
      rows={proof.map((one) => ({
        cells: [
          `${REMOVED[one.without] ?? one.without}${one.removed ? ` (${count(one.removed)})` : ""}`,
          `${one.flipped} of ${errors.length}`,
          ...(brief ? [] : [percent(one.accuracy)]),
          signed(one.change, (change) => decimal(change, 2)),
          <Interval
            key="change"
            span={span}
            value={one.change}
            low={one.low}
            high={one.high}
            line={0}
            tone={(one.low ?? 0) > 0 ? "good" : ""}
          />,
        ],
      }))}
    />
  );
}
