// Where the user is: the run, the pass, the view and what is chosen in it. It survives a reload, and Back undoes a move.
import { createContext } from "preact";
import { useContext, useEffect, useState } from "preact/hooks";
import { type Folder, type Listing, type Parts, type Previews, type Run, usePart, useParts } from "./data";

export type View =
  | "findings"
  | "worst"
  | "errors"
  | "confusion"
  | "confidence"
  | "slices"
  | "tests"
  | "compare"
  | "blame"
  | "methods"
  | "review"
  | "gain";

export interface Place {
  view: View;
  run?: string;
  pass?: string; // by default the latest
  threshold?: number;
  chosen?: Chosen;
}
/** What is chosen within one view. */
export interface Chosen {
  folder?: string;
  cell?: [label: number, prediction: number];
  bin?: number;
  output?: number;
  slice?: number;
  test?: string;
  query?: number;
  method?: string;
  change?: "fixed" | "broken";
}
export interface Here {
  listing: Listing;
  run: Run;
  pass?: Folder;
  place: Place;
  chosen: Chosen;
  go(move: Partial<Place>, options?: { replace: boolean }): void;
}

export const HereContext = createContext<Here>(undefined as never);
export const useHere = () => useContext(HereContext);

const KEY = `lit_attrib:place:${location.pathname}`;

export function usePlace(): [Place, Here["go"]] {
  const [place, setPlace] = useState<Place>(() => stored("sessionStorage", KEY) ?? { view: "findings" });
  useEffect(() => {
    history.replaceState(place, "");
    addEventListener("popstate", ({ state }) => state && setPlace(state));
  }, []);
  useEffect(() => void store("sessionStorage", KEY, place), [place]);
  return [
    place,
    (move, options) => {
      const next = { ...place, ...move };
      if (!options?.replace) history.pushState(next, "");
      setPlace(next);
    },
  ];
}

type Store = "localStorage" | "sessionStorage";

/** A browser may refuse a page its storage. */
export function stored<T>(where: Store, key: string): T | undefined {
  try {
    return JSON.parse(window[where].getItem(key) ?? "null") ?? undefined;
  } catch {
    return undefined;
  }
}

export function store(where: Store, key: string, value: unknown): boolean {
  try {
    window[where].setItem(key, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

export const foldersWith = (run: Run, part: keyof Parts) => run.folders.filter((folder) => folder.parts[part]);

export const passesOf = (run: Run) => foldersWith(run, "predictions");

export const runName = (run: Run, listing: Listing) =>
  run.name === "." ? listing.logdir.replace(/\/+$/, "").split("/").at(-1) || "." : run.name;

export function folderName(folder: Folder, run: Run, listing: Listing): string {
  const own = folder.path === run.name ? runName(run, listing) : folder.path;
  const inner = own.startsWith(`${run.name}/`) ? own.slice(run.name.length + 1) : own;
  const pass = /^(?:(?:diagnostics|behavior|labels)\/)?(val|test|train)(.*?)(?:_epoch(\d+))?_step(\d+)(.*)$/.exec(
    inner,
  );
  if (!pass) return inner;
  const [, stage, name, epoch, step, rest] = pass;
  const data = { val: "Validation", test: "Test", train: "Training" }[stage];
  const when = Number(step) ? [epoch && `epoch ${Number(epoch)}`, `step ${Number(step).toLocaleString("en")}`] : [];
  const extra = rest.replace("dataloader_idx_", "loader ").split("_");
  return [data, name.slice(1), ...when, ...extra].filter(Boolean).join(", ");
}

/** The chosen folder that has `part`, or else the run's newest. */
export function useResult<K extends keyof Parts>(part: K) {
  const { run, chosen } = useHere();
  const folders = foldersWith(run, part);
  const fallback = folders.findLast((one) => !/(^|\/)labels\/(val|test)/.test(one.path)) ?? folders.at(-1);
  const folder = folders.find((one) => one.path === chosen.folder) ?? fallback;
  return { folders, folder, ...usePart(folder, part) };
}

/** Only a pass that draws stores previews, so the others borrow those of one on the same samples. */
export function usePreviews(run: Run, pass: Folder | undefined, fingerprint?: string | null): Previews {
  const lenders = pass?.parts.previews ? [pass] : foldersWith(run, "previews").slice(-3);
  const found = useParts(lenders, "previews").map((one) => one.value);
  const fitting = found.findLast(
    (one, at) => lenders[at] === pass || (fingerprint && one?.fingerprint === fingerprint),
  );
  return fitting?.previews ?? {};
}
