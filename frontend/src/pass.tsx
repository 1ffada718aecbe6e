// The current pass, and the list of its samples that every chart of it leads to.
import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import { isReport, type Preview, type Previews, usePart, type Worst } from "./data";
import { count, decimal, download, percent, plural, precise, signed } from "./format";
import { type Chosen, foldersWith, useHere, usePreviews } from "./place";
import {
  Confusion,
  errorOf,
  indexOf,
  isLanguage,
  isSampled,
  isWrong,
  NO_PREDICTION,
  nameOf,
  type Rows,
  range,
  rowsOf,
  sum,
  unitOf,
  weightOf,
} from "./rows";
import { Causes, explains } from "./views/blame";
import { Masks } from "./views/worst";
import { Button, Dialog, Empty, Facts, More, Notice, Panel, Pending, Sample, Table, Tile, Verdict } from "./widgets";

export interface Pass {
  rows: Rows;
  confusion: Confusion;
  previews: Previews;
  worst?: Worst; // spans of text or masks, if the pass stored them
  /** Choosing holds on to this pass, so that a new one does not take the samples away. */
  choose(chosen: Chosen): void;
}

export function usePass(threshold?: number): { pass?: Pass; problem?: string } {
  const { run, pass, go } = useHere();
  const { value: table, problem } = usePart(pass, "predictions");
  const confusion = useMemo(() => table && new Confusion(rowsOf(table, threshold)), [table, threshold]);
  const previews = usePreviews(run, pass, table?.fingerprint);
  const choose = (chosen: Chosen) => go({ chosen, pass: pass?.path });
  const worst = usePart(pass, "worst").value;
  return { pass: confusion && { rows: confusion.rows, confusion, previews, worst, choose }, problem };
}

export function WithPass({ view: View }: { view: (props: Pass) => ComponentChildren }) {
  const here = useHere();
  const { pass, problem } = usePass(here.place.view === "confusion" ? here.place.threshold : undefined);
  if (!here.pass)
    return (
      <Empty title="This run has no predictions" code="Trainer(callbacks=[Diagnostics()])">
        With this callback, each validation and test stores them. In a config, add callbacks=diagnostics.
      </Empty>
    );
  if (!pass) return <Pending problem={problem} />;
  if (!pass.rows.length) return <Empty title="This pass is empty">It evaluated no labelled sample.</Empty>;
  return (
    <>
      <Limits rows={pass.rows} />
      <View {...pass} />
    </>
  );
}

export function Limits({ rows }: { rows: Rows }) {
  const { table } = rows;
  const held = table.columns.index.length;
  return (
    <>
      {isSampled(rows) && (
        <Notice>
          This pass has {count(table.total)} rows. The charts and lists here are of {count(held)} of them, drawn at
          random.
          {isReport && " The TensorBoard tab holds ten times as many."}
        </Notice>
      )}
      {table.unlisted > 0 && <Notice>{plural(table.unlisted, "rows")} had no prediction, and cannot be listed.</Notice>}
    </>
  );
}

function place(rows: Rows, row: number): string {
  const position = rows.table.columns.position?.[rows.at[row]];
  return (
    (indexOf(rows, row) < 0 ? `row ${rows.at[row]}` : `#${indexOf(rows, row)}`) +
    (position === undefined ? "" : ` at ${position}`)
  );
}

/** A row's label and its prediction. */
function answers(rows: Rows, row: number): string[] {
  const values = [rows.label[row], rows.prediction[row]];
  return values.map((value) => (rows.output ? precise(value) : nameOf(rows, value)));
}

/** Which of a regression's outputs a row is, if it has several. */
const outputOf = (rows: Rows, row: number) =>
  rows.output && rows.names.length > 1 ? rows.names[rows.output[row]] : undefined;

/** What else is known of a row, by the name of its column. */
function factsOf(rows: Rows): Record<string, (row: number) => number> {
  if (rows.output) return { Error: (row) => errorOf(rows, row) };
  const facts = { Confidence: (row: number) => rows.confidence[row], Loss: (row: number) => rows.loss[row] };
  return rows.table.kind === "pixels" ? { Pixels: (row) => weightOf(rows, row), ...facts } : facts;
}
const SHOW: Record<string, (value: number) => string> = {
  Error: signed,
  Pixels: (pixels) => `${count(pixels)} px`,
  Confidence: percent,
  Loss: (loss) => decimal(loss, 2),
};

const [BEFORE, AFTER] = [16, 6]; // tokens that are shown around one

/** A token is marked within its text, as far as that is known token by token. */
export function previewOf({ rows, previews, worst }: Pass, row: number): Preview | undefined {
  const [index, position] = [indexOf(rows, row), rows.table.columns.position?.[rows.at[row]]];
  if (position === undefined) return previews[index];
  const span = worst?.spans?.find((one) => one.index === index && index >= 0)?.span;
  const known = new Map(worst?.tokens?.filter((one) => one.span === span).map((one) => [one.position, one.text]));
  // A language model's labels are its text, so its rows need no stored preview.
  for (const near of isLanguage(rows) ? range(BEFORE + AFTER + 1).map((step) => row - BEFORE + step) : [])
    if (indexOf(rows, near) === index && rows.table.columns.position?.[near] === position + near - row)
      known.set(position + near - row, rows.table.class_names[rows.label[near]]);
  const side = (direction: number, most: number) => {
    const tokens = range(most).map((step) => known.get(position + direction * (step + 1)));
    return tokens.slice(0, [...tokens, undefined].indexOf(undefined));
  };
  const [text, after] = [side(-1, BEFORE).reverse().join(""), side(1, AFTER).join("")];
  const marked = known.get(position);
  const whole = marked === undefined || !(text || after) ? previews[index] : undefined;
  return whole ?? (marked === undefined ? undefined : { text, marked, after });
}

export const showable = ({ rows, previews }: Pass, found: number[]) =>
  isLanguage(rows) ? found : found.filter((row) => previews[indexOf(rows, row)]);

export function RowTile({ pass, row, onClick, note }: { pass: Pass; row: number; onClick(): void; note?: string }) {
  const { rows } = pass;
  const [label, said] = answers(rows, row);
  const [name, fact] = Object.entries(factsOf(rows))[0];
  return (
    <Tile
      preview={previewOf(pass, row)}
      onClick={onClick}
      title={`${place(rows, row)}: ${label}, predicted as ${said}`}
    >
      <Verdict
        label={outputOf(rows, row) ? `${outputOf(rows, row)}: ${label}` : label}
        said={isWrong(rows, row) ? said : undefined}
        place={place(rows, row)}
        figure={name === "Confidence" ? percent(fact(row), 0) : SHOW[name](fact(row))}
      />
      {note && <small>{note}</small>}
    </Tile>
  );
}

/** All of `found`: as pictures or texts as far as those are stored, and in full as a list. */
export function Samples(props: {
  pass: Pass;
  title: string;
  found: number[];
  summary?: string; // of how many they are and of their order, if that is not the worst first
  tools?: ComponentChildren;
  note?(row: number): string;
}) {
  const { pass, found, note } = props;
  const { rows } = pass;
  const [opened, open] = useState<number>();
  const shown = showable(pass, found);
  const { sources, columns } = rows.table;
  const facts = Object.entries(factsOf(rows));
  const save = () =>
    download("samples.csv", [
      [
        "index",
        "source_index",
        "position",
        "output",
        "label",
        "prediction",
        ...facts.map(([name]) => name.toLowerCase()),
        "source",
      ],
      ...found.map((row) => [
        ...[columns.index, columns.source_index, columns.position].map((column) => column?.[rows.at[row]]),
        ...(rows.output
          ? [rows.names[rows.output[row]], rows.label[row], rows.prediction[row]]
          : [null, ...answers(rows, row)]),
        ...facts.map(([, fact]) => fact(row)),
        sources?.[rows.at[row]],
      ]),
    ]);
  const size = plural(sum(found.map((row) => weightOf(rows, row))), unitOf(rows));
  const images = () => plural(new Set(found.map((row) => indexOf(rows, row))).size, "images");
  const summary = props.summary ?? `${size}${rows.count ? ` in ${images()}` : ""}, the worst first.`;
  const stored =
    shown.length === found.length
      ? ""
      : shown.length
        ? ` ${count(shown.length)} of them can be shown, and the list below has all.`
        : " No picture or text of them is stored.";
  return (
    <Panel
      key={props.title}
      title={props.title}
      hint={found.length ? summary + stored : "There are none."}
      tools={
        <>
          {props.tools}
          {found.length > 0 && <Button onClick={save}>Download list</Button>}
        </>
      }
    >
      <More items={shown} step={30}>
        {(some) => (
          <div class="tiles">
            {some.map((row) => (
              <RowTile key={row} pass={pass} row={row} onClick={() => open(row)} note={note?.(row)} />
            ))}
          </div>
        )}
      </More>
      {found.length > 0 && (
        <More items={found} step={25}>
          {(some) => (
            <Table
              head={[
                "Sample",
                "Label",
                "Prediction",
                ...facts.map(([name]) => `${name}#`),
                ...(note ? ["Note"] : []),
                ...(sources ? ["File"] : []),
              ]}
              rows={some.map((row) => ({
                onClick: () => open(row),
                cells: [
                  place(rows, row),
                  ...answers(rows, row),
                  ...facts.map(([name, fact]) => SHOW[name](fact(row))),
                  ...(note ? [note(row)] : []),
                  ...(sources ? [sources[rows.at[row]]] : []),
                ],
              }))}
            />
          )}
        </More>
      )}
      {opened !== undefined && opened < rows.length && (
        <Detail pass={pass} row={opened} onClose={() => open(undefined)} />
      )}
    </Panel>
  );
}

function Detail({ pass, row, onClose }: { pass: Pass; row: number; onClose(): void }) {
  const { rows, worst } = pass;
  const { run, go } = useHere();
  const folder = foldersWith(run, "blame").at(-1);
  const blame = usePart(folder, "blame").value;
  const error = blame?.errors.find((one) => explains(one, rows, row));
  const [label, prediction] = answers(rows, row);
  const facts = {
    Output: outputOf(rows, row),
    Label: label,
    Prediction: prediction,
    ...Object.fromEntries(Object.entries(factsOf(rows)).map(([name, fact]) => [name, SHOW[name](fact(row))])),
    "Source index": rows.table.columns.source_index[rows.at[row]],
    File: rows.table.sources?.[rows.at[row]],
  };
  const cell = rows.output
    ? ""
    : `, cell=(${[rows.label[row], rows.prediction[row]].map((own) => (rows.table.kind === "multilabel" ? JSON.stringify(rows.names[own]) : own)).join(", ")})`;
  return (
    <Dialog title={`Sample ${place(rows, row)}`} onClose={onClose}>
      <div class="detail">
        <Sample preview={previewOf(pass, row)} />
        <Facts facts={facts} />
      </div>
      {worst?.images && <Masks found={worst} only={indexOf(rows, row)} />}
      {blame && error ? (
        <>
          <Causes blame={blame} query={error.query} />
          <Button
            class="link"
            onClick={() => go({ view: "blame", chosen: { folder: folder?.path, query: error.query } })}
          >
            See the proof, and the other mistakes →
          </Button>
        </>
      ) : (
        isWrong(rows, row) &&
        rows.prediction[row] !== NO_PREDICTION && (
          <>
            <p class="hint">
              To see the training samples behind mistakes like this one, save their blame in the run's folder:
            </p>
            <pre>{`blame(module, train_loader, val_loader, loop${cell}).save(f"{trainer.log_dir}/blame")`}</pre>
          </>
        )
      )}
    </Dialog>
  );
}
