// What one pass fixed and what it broke, against another pass over the same samples.
import { percent, precise } from "./format";
import { isSampled, isWrong, nameOf, pooled, type Rows, range, unitOf, weightOf, worst } from "./rows";

export interface Changes {
  rows: Rows; // whose row numbers the rest holds
  unit: string;
  fixed: number[]; // the largest change first
  broken: number[];
  /** How many samples got better, and how many worse. The labels or positions of one sample are not independent. */
  samples: number[];
  before(row: number): string;
}

const REMEDY = "Evaluate both models on the same data, split with the same seed.";
const OTHER_SAMPLES = `These passes are of different samples. ${REMEDY}`;
export const sampleOf = (rows: Rows, row: number) => rows.table.columns.source_index[rows.at[row]];

/** Or why the two cannot be compared. */
export function changesOf(before: Rows, now: Rows): Changes | string {
  if (before.table.kind !== now.table.kind) return `These passes are of different tasks. ${REMEDY}`;
  const unnamed = (rows: Rows) => rows.table.class_names.every((name, number) => name === String(number));
  const renamed = !unnamed(before) && !unnamed(now) && before.names.some((name, at) => name !== now.names[at]);
  if (before.names.length !== now.names.length || renamed) return `These passes have different classes. ${REMEDY}`;
  if (sampleOf(before, 0) < 0 || sampleOf(now, 0) < 0)
    return "One of these passes does not know which samples its rows are.";
  return now.table.kind === "pixels" ? ofImages(before, pooled(now)) : ofRows(before, now);
}

function ofRows(before: Rows, now: Rows): Changes | string {
  const [first, second] = [before, now].map(bySample);
  const same = (row: number, at: number) =>
    sampleOf(before, first[at]) === sampleOf(now, row) && before.label[first[at]] === now.label[row];
  if (first.length !== second.length || !second.every(same)) return OTHER_SAMPLES;
  const partner = new Array<number>(now.length);
  second.forEach((row, at) => {
    partner[row] = first[at];
  });
  const cost = (rows: Rows, row: number) => (rows.output ? rows.loss[row] : Number(isWrong(rows, row)));
  const gain = (row: number) => cost(before, partner[row]) - cost(now, row);
  const gains = new Map<number, number>();
  for (const row of range(now.length).filter(gain))
    gains.set(sampleOf(now, row), (gains.get(sampleOf(now, row)) ?? 0) + gain(row));
  const shift = (row: number) => Math.abs(before.loss[partner[row]] - now.loss[row]);
  const [fixed, broken] = [1, -1].map((sign) =>
    worst(now, (row) => sign * gain(row) > 0).sort((a, b) => shift(b) - shift(a)),
  );
  const said = (row: number) => before.prediction[partner[row]];
  return {
    rows: now,
    unit: unitOf(now),
    fixed,
    broken,
    samples: [1, -1].map((sign) => [...gains.values()].filter((net) => sign * net > 0).length),
    before: (row) => `before: ${now.output ? precise(said(row)) : nameOf(now, said(row))}`,
  };
}

function bySample(rows: Rows): number[] {
  const position = (row: number) => rows.table.columns.position?.[rows.at[row]] ?? 0;
  return range(rows.length).sort((a, b) => sampleOf(rows, a) - sampleOf(rows, b) || position(a) - position(b) || a - b);
}

/** Single pixels are not stored, so an image is fixed if it has fewer wrong ones. Its worst row stands for it. */
function ofImages(before: Rows, now: Rows): Changes | string {
  if (isSampled(before) || isSampled(now)) return "These passes are too large to compare here. Use lit-attrib compare.";
  const [first, second] = [before, now].map(imagesOf);
  if (first.size !== second.size || [...second].some(([sample, own]) => first.get(sample)?.pixels !== own.pixels))
    return OTHER_SAMPLES;
  const right = (images: typeof first, row: number) => {
    const { wrong = 0, pixels = 1 } = images.get(sampleOf(now, row)) ?? {};
    return 1 - wrong / pixels;
  };
  const gain = (row: number) => right(second, row) - right(first, row);
  const shown = [...second.values()].map((own) => own.row).sort((a, b) => Math.abs(gain(b)) - Math.abs(gain(a)));
  const [fixed, broken] = [1, -1].map((sign) => shown.filter((row) => sign * gain(row) > 0));
  return {
    rows: now,
    unit: "images",
    fixed,
    broken,
    samples: [fixed.length, broken.length],
    before: (row) => `${percent(right(first, row), 0)} → ${percent(right(second, row), 0)}`,
  };
}

function imagesOf(rows: Rows) {
  const images = new Map<number, { row: number; pixels: number; wrong: number }>();
  const mistakesFirst = (a: number, b: number) => Number(isWrong(rows, b)) - Number(isWrong(rows, a));
  for (const row of worst(rows, () => true).sort(mistakesFirst)) {
    const own = images.get(sampleOf(rows, row)) ?? { row, pixels: 0, wrong: 0 };
    own.pixels += weightOf(rows, row);
    own.wrong += isWrong(rows, row) ? weightOf(rows, row) : 0;
    images.set(sampleOf(rows, row), own);
  }
  return images;
}

/** McNemar's exact two-sided p-value: if neither model is better, each changed sample is a coin toss. */
export function mcnemar(fixed: number, broken: number): number {
  let logTerm = -(fixed + broken) * Math.LN2;
  let tail = 0;
  for (let k = 0; k <= Math.min(fixed, broken); k++) {
    tail += Math.exp(logTerm);
    logTerm += Math.log((fixed + broken - k) / (k + 1));
  }
  return Math.min(1, 2 * tail);
}
