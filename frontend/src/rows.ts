// A prediction table as rows with one label each, and the counts that the views draw. Nothing here touches the page.
import type { Numbers, Predictions } from "./data";
import { decimal, precise, visible } from "./format";

export const BINS = 15;
export const NO_PREDICTION = -1;

/**
 * A multi-label sample has a row for each known label k, whose classes 2k and 2k + 1 are "not x" and "x". A regression's
 * has a row for each known target, whose label and prediction are values. A segmentation's row is a group of pixels.
 */
export interface Rows {
  table: Predictions;
  names: string[];
  length: number;
  at: Numbers; // each row's place in the table
  label: Numbers;
  prediction: Numbers;
  confidence: Numbers; // the probability of the prediction
  loss: Numbers; // of a regression, the error in standard deviations of that output's labels
  yes?: Numbers; // the probability of "yes", where a threshold decides
  output?: Numbers; // which of a regression's outputs
  count?: Numbers; // of a segmentation, how many pixels
}
export interface Cell {
  label: number;
  prediction: number;
  count: number;
}

export const range = (length: number) => Array.from({ length }, (_, at) => at);
export const sum = (values: number[]) => values.reduce((total, one) => total + one, 0);

export function rowsOf(table: Predictions, threshold = table.threshold): Rows {
  const { label, prediction, confidence, loss, logit, count } = table.columns;
  if (table.kind === "regression") return estimated(table, prediction ?? []);
  if (logit) return decided(table, logit, threshold);
  const columns = { label, prediction, confidence, loss } as Pick<Rows, "label" | "prediction" | "confidence" | "loss">;
  const names = table.kind === "tokens" ? tokenNames(table.class_names) : table.class_names;
  return { table, names, length: label.length, at: range(label.length), count, ...columns };
}

/** A leading space is shown only where it tells two tokens apart. */
function tokenNames(tokens: string[]): string[] {
  const all = new Set(tokens);
  const hasTwin = (token: string) => /^ \S/.test(token) && all.has(token.slice(1));
  return tokens.map((token) => (hasTwin(token) ? "␣" : "") + visible(token));
}

/** A segmentation's rows without their bins of confidence: one for each image, label and prediction. */
export function pooled(rows: Rows): Rows {
  if (rows.table.kind !== "pixels") return rows;
  const groups = [
    ...Map.groupBy(range(rows.length), (row) =>
      [indexOf(rows, row), rows.label[row], rows.prediction[row]].join(),
    ).values(),
  ];
  const first = (column: Numbers) => groups.map(([row]) => column[row]);
  const count = groups.map((own) => sum(own.map((row) => weightOf(rows, row))));
  const mean = (column: Numbers) =>
    groups.map((own, at) => sum(own.map((row) => weightOf(rows, row) * column[row])) / count[at]);
  return {
    ...rows,
    length: groups.length,
    at: first(rows.at),
    label: first(rows.label),
    prediction: first(rows.prediction),
    confidence: mean(rows.confidence),
    loss: mean(rows.loss),
    count,
  };
}

function estimated(table: Predictions, outputs: Numbers): Rows {
  const { class_names: names, columns } = table;
  const known = range(columns.label.length).filter((cell) => !Number.isNaN(columns.label[cell]));
  const [label, prediction] = [columns.label, outputs].map((own) => known.map((cell) => own[cell]));
  const output = known.map((cell) => cell % names.length);
  const moments = names.map(() => ({ size: 0, mean: 0, squares: 0 }));
  label.forEach((value, row) => {
    const own = moments[output[row]];
    const off = value - own.mean;
    own.mean += off / ++own.size;
    own.squares += off * (value - own.mean);
  });
  const spreads = moments.map(({ size, squares }) => Math.sqrt(squares / (size - 1)) || 1);
  const loss = label.map((value, row) =>
    Number.isFinite(prediction[row]) ? Math.abs(prediction[row] - value) / spreads[output[row]] : Infinity,
  );
  const at = known.map((cell) => Math.floor(cell / names.length));
  return { table, names, length: known.length, at, label, prediction, confidence: [], loss, output };
}

/** A regression's figures, each as a mean over its outputs. */
export function errorsOf(rows: Rows, only?: number) {
  const sums = rows.names.map(() => ({ size: 0, absolute: 0, squared: 0 }));
  for (let row = 0; row < rows.length; row++) {
    const own = sums[rows.output?.[row] ?? 0];
    own.size++;
    own.absolute += Math.abs(errorOf(rows, row));
    own.squared += errorOf(rows, row) ** 2;
  }
  const judged = sums.filter((own, output) => own.size && (only ?? output) === output);
  const mean = (figure: (own: (typeof sums)[0]) => number) => sum(judged.map(figure)) / judged.length;
  return { MAE: mean((own) => own.absolute / own.size), RMSE: mean((own) => Math.sqrt(own.squared / own.size)) };
}

function decided(table: Predictions, logits: Numbers, threshold: number): Rows {
  const several = table.kind === "multilabel";
  const width = several ? table.class_names.length : 1;
  const labels = table.columns.label;
  const known: number[] = [];
  const invalid = new Set<number>();
  for (let cell = 0; cell < labels.length; cell++) {
    if (labels[cell] < 0) continue;
    known.push(cell);
    if (!Number.isFinite(logits[cell])) invalid.add(Math.floor(cell / width));
  }
  const [at, label, prediction] = range(3).map(() => new Int32Array(known.length));
  const [yes, confidence, loss] = range(3).map(() => new Float64Array(known.length));
  known.forEach((cell, row) => {
    const no = 2 * (cell % width);
    at[row] = Math.floor(cell / width);
    const lost = invalid.size > 0 && invalid.has(at[row]);
    yes[row] = lost ? Number.NaN : 1 / (1 + Math.exp(-logits[cell]));
    const answer = Number(yes[row] > threshold + 1e-15);
    const against = labels[cell] ? -logits[cell] : logits[cell];
    label[row] = no + labels[cell];
    prediction[row] = lost ? NO_PREDICTION : no + answer;
    confidence[row] = answer ? yes[row] : 1 - yes[row];
    loss[row] = lost ? Infinity : Math.max(against, 0) + Math.log1p(Math.exp(-Math.abs(against)));
  });
  const names = several ? table.class_names.flatMap((name) => [`not ${name}`, name]) : table.class_names;
  return { table, names, length: known.length, at, label, prediction, confidence, loss, yes };
}

export const nameOf = (rows: Rows, number: number) => rows.names[number] ?? "no prediction";
export const indexOf = (rows: Rows, row: number) => rows.table.columns.index[rows.at[row]];
export const isWrong = (rows: Rows, row: number) => rows.label[row] !== rows.prediction[row];
export const errorOf = (rows: Rows, row: number) => rows.prediction[row] - rows.label[row];
/** How many pixels a row stands for; otherwise 1. */
export const weightOf = (rows: Rows, row: number) => rows.count?.[row] ?? 1;
export const isSampled = ({ table }: Rows) => table.columns.index.length < table.total;
/** A language model's classes are its text, and a tagger's are not. */
export const isLanguage = ({ table }: Rows) =>
  table.kind === "tokens" && table.class_names.some((name) => name.startsWith(" "));

const UNITS = { classes: "samples", multilabel: "labels", regression: "values", tokens: "tokens", pixels: "pixels" };
export const unitOf = (rows: Rows) => UNITS[rows.table.kind];

/** The rows that pass `test`, the worst first. */
export function worst(rows: Rows, test: (row: number) => boolean): number[] {
  const found = [];
  for (let row = 0; row < rows.length; row++) if (test(row)) found.push(row);
  return found.sort((a, b) => rows.loss[b] * weightOf(rows, b) - rows.loss[a] * weightOf(rows, a) || a - b);
}

export const inCell = (rows: Rows, label: number, prediction: number) => (row: number) =>
  rows.label[row] === label && rows.prediction[row] === prediction;

export class Confusion {
  readonly support: number[];
  readonly cells: Cell[]; // those that are not empty, the fullest first
  readonly confused: Cell[]; // the same without the diagonal
  readonly mistakes: number;
  readonly total: number;
  private readonly counts = new Map<number, number>();

  constructor(readonly rows: Rows) {
    const width = rows.names.length + 1;
    this.support = rows.names.map(() => 0);
    const classified = rows.output ? 0 : rows.length;
    for (let row = 0; row < classified; row++) {
      const key = rows.label[row] * width + rows.prediction[row] + 1;
      this.counts.set(key, (this.counts.get(key) ?? 0) + weightOf(rows, row));
      this.support[rows.label[row]] += weightOf(rows, row);
    }
    this.total = sum(this.support);
    this.cells = [...this.counts]
      .sort(([a, first], [b, second]) => second - first || a - b)
      .map(([key, count]) => ({ label: Math.floor(key / width), prediction: (key % width) - 1, count }));
    this.confused = this.cells.filter((cell) => cell.label !== cell.prediction);
    this.mistakes = sum(this.confused.map((cell) => cell.count));
  }

  count(label: number, prediction: number): number {
    return this.counts.get(label * (this.rows.names.length + 1) + prediction + 1) ?? 0;
  }

  /** A row without a prediction is wrong, as it is in the logged figure. */
  get accuracy(): number {
    return (this.total - this.mistakes) / (this.total + this.rows.table.unlisted);
  }

  recall(label: number): number {
    return this.count(label, label) / this.support[label];
  }

  /** The mean over the classes that occur, or that of a binary mask's foreground. */
  get iou(): number {
    const { task, ignored_classes } = this.rows.table;
    const unions = [...this.support];
    for (const { prediction, count } of this.confused) if (prediction !== NO_PREDICTION) unions[prediction] += count;
    const classes = range(unions.length).filter((own) => unions[own] && !ignored_classes.includes(own));
    const judged = task === "binary" ? [1] : classes;
    return sum(judged.map((own) => this.count(own, own) / unions[own])) / judged.length;
  }

  /** The classes that have samples, from the lowest recall on. Of a multi-label model, the labels' "yes". */
  get weakest(): number[] {
    const several = this.rows.table.kind === "multilabel";
    const classes = range(this.support.length).filter((own) => this.support[own] && (!several || own % 2));
    return classes.sort((a, b) => this.recall(a) - this.recall(b));
  }
}

/** Calibration is about the likelier answer, whatever the threshold. */
const sureness = (rows: Rows, row: number) =>
  rows.yes ? Math.max(rows.yes[row], 1 - rows.yes[row]) : rows.confidence[row];
const rightness = (rows: Rows, row: number) =>
  rows.table.columns.correct?.[row] ??
  Number(rows.yes ? Number(rows.yes[row] > 0.5) === rows.label[row] % 2 : !isWrong(rows, row));

/** Bins are (lo, hi]. A row without a prediction is in none. */
export const binOf = (rows: Rows, row: number) =>
  rows.prediction[row] === NO_PREDICTION ? -1 : Math.min(BINS - 1, Math.trunc((sureness(rows, row) - 1e-14) * BINS));

export function reliability(rows: Rows) {
  const bins = range(BINS).map(() => ({ count: 0, confidence: 0, right: 0 }));
  const columns = rows.table.kind === "multilabel" ? rows.names.length / 2 : 1;
  const gaps = range(columns).map(() => ({ count: 0, byBin: new Float64Array(BINS) }));
  for (let row = 0; row < rows.length; row++) {
    const bin = binOf(rows, row);
    if (bin < 0) continue;
    const weight = weightOf(rows, row);
    const [right, sure] = [weight * rightness(rows, row), weight * sureness(rows, row)];
    const own = gaps[columns > 1 ? rows.label[row] >> 1 : 0];
    bins[bin].count += weight;
    bins[bin].confidence += sure;
    bins[bin].right += right;
    own.count += weight;
    own.byBin[bin] += right - sure;
  }
  const each = gaps.filter((own) => own.count).map((own) => sum([...own.byBin].map(Math.abs)) / own.count);
  return { bins, ece: sum(each) / each.length };
}

/** The figures by which the models of a task are known, besides accuracy and calibration. */
export function taskFigures(confusion: Confusion): Record<string, string> {
  const { rows } = confusion;
  if (rows.output) {
    const { MAE, RMSE } = errorsOf(rows);
    return { MAE: precise(MAE), RMSE: precise(RMSE) };
  }
  if (rows.table.kind === "pixels") return { IoU: decimal(confusion.iou) };
  return isLanguage(rows) ? { Perplexity: decimal(Math.exp(sum([...rows.loss]) / rows.length), 2) } : {};
}

/** The 95% Wilson interval of a share. */
export function wilson(count: number, total: number): [number, number] {
  const z = 1.959963984540054;
  const centre = (count + z ** 2 / 2) / (total + z ** 2);
  const half = (z * Math.sqrt((count * (total - count)) / total + z ** 2 / 4)) / (total + z ** 2);
  return [Math.max(0, centre - half), Math.min(1, centre + half)];
}
