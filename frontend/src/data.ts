// What lit_attrib/viewer sends, and how it is fetched: from TensorBoard, or from the page itself in report.html.
import { useEffect, useReducer, useState } from "preact/hooks";

export type Numbers = ArrayLike<number> & Iterable<number>;
export type Preview = { picture?: string; text?: string; marked?: string; after?: string };
export type Previews = Record<number, Preview | undefined>;
type Maybe = number | null;

export interface Folder {
  path: string;
  parts: Partial<Record<keyof Parts, string>>;
  superseded: boolean;
}
export interface Run {
  name: string;
  folders: Folder[];
}
export interface Listing {
  logdir: string;
  runs: Run[];
}
export interface Finding {
  subject: string;
  heading: string;
  sentences: string[];
}
export type Kind = "classes" | "multilabel" | "regression" | "tokens" | "pixels";
export interface Predictions {
  kind: Kind;
  task: string;
  class_names: string[];
  ignored_classes: number[];
  threshold: number;
  partial: string | null;
  fingerprint: string | null;
  caveats: string[];
  total: number;
  unlisted: number;
  sources: string[] | null;
  columns: Record<"index" | "source_index" | "label", Numbers> &
    Partial<Record<"position" | "prediction" | "confidence" | "loss" | "logit" | "count" | "correct", Numbers>>;
}
export interface Worst {
  figures: { class_names?: string[]; colours?: string[] };
  spans?: { span: number; index: number; loss: Maybe }[];
  tokens?: { span: number; position: number; text: string; label: string; prediction: string; loss: Maybe }[];
  images?: ({ index: number; source: string } & Record<"loss" | "accuracy" | "iou", Maybe>)[];
  previews: Partial<Record<"input" | "truth" | "prediction", Previews>>;
}
export interface Slices extends Record<"index" | "slice" | "held_out", Numbers> {
  slices: (Record<"slice" | "size" | "errors", number> &
    Record<"error_rate" | "low" | "high", Maybe> & { weak: boolean; label: string; prediction: string })[];
}
export interface Blame {
  method: string | null;
  errors: { query: number; label: string; prediction: string; confidence: Maybe }[];
  samples: { query: number; pushed: "towards" | "back"; index: number; label: string; score: number }[];
  proof: ({ without: string } & Record<"removed" | "change" | "low" | "high" | "flipped" | "accuracy", Maybe>)[];
  previews: { queries?: Previews; train?: Previews };
}
export interface Leaderboard {
  target: string | null;
  methods: ({ attributor: string } & Record<"lds" | "low" | "high" | "ceiling" | "seconds", Maybe>)[];
  queries: Record<string, Maybe[] | undefined>;
  details: ({ attributor: string; query: number } & Record<
    "helpful" | "harmful" | "helpful_scores" | "harmful_scores" | "predicted" | "actual",
    number[]
  >)[];
  previews: { queries?: Previews; train?: Previews };
}
export type Action = "keep" | "drop" | "relabel";
export type NewLabel = Maybe | string; // a class number, a regression's target, or outputs with values as in "3=1 7=0"
export interface Edit {
  action: Action;
  new_label: NewLabel;
}
export interface Suspect extends Edit, Record<"label" | "p_wrong", Maybe> {
  index: number;
  suggested: NewLabel;
  label_name: string | null;
  suggested_name: string | null;
  reason: string | null;
  source: string | null;
}
export interface Queue {
  id: string;
  figures: { maker?: string; samples?: number; estimated_wrong?: Maybe };
  suspects: Suspect[];
  kind: Kind | null; // an audit of any other task than classes does not say
  rest: [index: number, label: Maybe, action: Action, new_label: NewLabel][];
  class_names: Record<number, string | undefined>;
  previews: Previews;
  fingerprint: string;
  chosen_on: string;
}
export interface Gain {
  figures: { measure: string; verdict: string; runs: number; samples: number; notes: string[] };
  measures: ({ measure: string } & Record<"before" | "after" | "random" | "change" | "low" | "high", Maybe>)[];
  runs: Record<string, string | Maybe>[];
}
export interface Case {
  number: number;
  inputs: string[];
  labels: unknown[];
  predictions: unknown[];
  probabilities: Maybe[];
  worst: number;
  error: string | null;
}
export interface Test extends Record<"passed" | "failed" | "errored" | "max_failure_rate", number> {
  id: string;
  test_type: string;
  status: string;
  failure_rate: Maybe;
  interval: [Maybe, Maybe];
  cases: Case[];
}
export interface Parts {
  findings: { findings: Finding[] };
  predictions: Predictions;
  previews: { fingerprint: string | null; previews: Previews };
  worst: Worst;
  slices: Slices;
  behavior: { tests: Test[] };
  blame: Blame;
  leaderboard: Leaderboard;
  queue: Queue;
  gain: Gain;
  figures: { figures: Record<string, string> };
}

/** Neither field is set while it loads, or if there is nothing to load. */
export interface Loaded<T> {
  value?: T;
  problem?: string;
}

const POLL = 4000; // milliseconds
const MOST_CACHED = 64;
const ARRAYS = { int16: Int16Array, int32: Int32Array, float32: Float32Array, float64: Float64Array };
const UNREACHABLE = "TensorBoard does not answer. This page will go on when it does.";

const embedded = document.getElementById("results")?.textContent;
const report: { listing: Listing; parts: Record<string, object> } | undefined = embedded && JSON.parse(embedded);
export const isReport = report !== undefined;

/** Columns of numbers come as the bytes of a typed array, at most two levels down. */
function unpacked(node: unknown, depth = 2): unknown {
  if (typeof node !== "object" || node === null || Array.isArray(node)) return node;
  const { dtype, base64 } = node as { dtype?: keyof typeof ARRAYS; base64?: string };
  if (dtype && typeof base64 === "string") {
    const letters = atob(base64);
    const bytes = new Uint8Array(letters.length);
    for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
    return new ARRAYS[dtype](bytes.buffer);
  }
  return depth ? Object.fromEntries(Object.entries(node).map(([key, own]) => [key, unpacked(own, depth - 1)])) : node;
}

function loaded<T>(content: object): Loaded<T> {
  return "problem" in content ? (content as Loaded<T>) : { value: unpacked(content) as T };
}

async function get(address: string): Promise<string> {
  const response = await fetch(address); // relative, so that it works behind any --path_prefix
  if (!response.ok) throw new Error(response.statusText);
  return response.text();
}

/** The runs, kept up to date while the page is in sight. */
export function useListing(): Loaded<Listing> {
  const [listing, setListing] = useState<Loaded<Listing>>({ value: report?.listing });
  useEffect(() => {
    let last = "";
    let timer = 0;
    async function poll() {
      if (!last || (!document.hidden && innerWidth > 0)) {
        const text = await get("runs").catch(() => UNREACHABLE);
        if (text === UNREACHABLE) setListing((before) => ({ ...before, problem: text }));
        else if (text !== last) setListing(loaded(JSON.parse(text)));
        last = text;
      }
      timer = setTimeout(poll, POLL);
    }
    if (!report) poll();
    return () => clearTimeout(timer);
  }, []);
  return listing;
}

const cache = new Map<string, { result: Loaded<unknown>; done: Promise<unknown> }>();
const NOTHING = {};

function entry(folder: Folder, part: keyof Parts) {
  const key = `${part}:${folder.path}:${folder.parts[part]}`;
  const found = cache.get(key) ?? { result: NOTHING, done: Promise.resolve() };
  if (!cache.delete(key)) {
    if (report) found.result = loaded(report.parts[`${part}:${folder.path}`]);
    else
      found.done = get(`part?${new URLSearchParams({ folder: folder.path, part })}`).then(
        (text) => Object.assign(found, { result: loaded(JSON.parse(text)) }),
        () => {
          found.result = { problem: UNREACHABLE };
          setTimeout(() => cache.delete(key), POLL / 2);
        },
      );
  }
  cache.set(key, found); // as the most recently used
  if (cache.size > MOST_CACHED) cache.delete(cache.keys().next().value as string);
  return found;
}

/** One part of each of `folders`. */
export function useParts<K extends keyof Parts>(folders: (Folder | undefined)[], part: K): Loaded<Parts[K]>[] {
  const [, redraw] = useReducer((count: number, _: unknown) => count + 1, 0);
  const entries = folders.map((folder) => (folder?.parts[part] ? entry(folder, part) : undefined));
  for (const one of entries) if (one?.result === NOTHING) one.done.then(redraw);
  return entries.map((one) => (one?.result ?? NOTHING) as Loaded<Parts[K]>);
}

export function usePart<K extends keyof Parts>(folder: Folder | undefined, part: K): Loaded<Parts[K]> {
  return useParts([folder], part)[0];
}
