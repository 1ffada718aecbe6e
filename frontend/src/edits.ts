// A reviewer's decisions: kept in the browser, and written as the CSV file that `Edits.load` reads.
import { useEffect, useState } from "preact/hooks";
import type { Edit, Queue } from "./data";
import { store, stored } from "./place";

export type Decisions = Record<number, Edit | undefined>;

const FORMAT = "lit_attrib.edits/1";
const ID_LETTERS = 8;
export const KEEP: Edit = { action: "keep", new_label: null };

export function useDecisions(queue: Queue) {
  const key = `lit_attrib:decisions:${queue.id}`;
  const read = () => stored<Decisions>("localStorage", key);
  const [decisions, setDecisions] = useState(read() ?? {});
  const [saved, setSaved] = useState(true);
  useEffect(() => {
    const follow = (event: StorageEvent) => event.key === key && setDecisions(read() ?? {});
    addEventListener("storage", follow);
    return () => removeEventListener("storage", follow);
  }, [key]);
  function decide(index: number, edit?: Edit) {
    // From the storage, where another window on these suspects may have put decisions of its own.
    const next = { ...((saved && read()) || decisions), [index]: edit };
    setSaved(store("localStorage", key, next));
    setDecisions(next);
  }
  return { decisions, decide, saved };
}

/** The header and the rows. With `proposals`, a sample that was not reviewed gets the proposed edit. */
export function editsFile(queue: Queue, decisions: Decisions, proposals: boolean) {
  const { rest, kind, fingerprint, chosen_on } = queue;
  const unlisted = rest.map(([index, label, action, new_label]) => ({ index, label, action, new_label }));
  const samples = [...queue.suspects, ...unlisted];
  // The held-out rows that chose the edits go along, so that `verify` can leave them out.
  const share = ID_LETTERS * Math.ceil(chosen_on.length / ID_LETTERS / samples.length);
  return [
    ["index", "action", "label", "new_label", "task", "reviewed", "format", "fingerprint", "chosen_on"],
    ...samples.map((sample, at) => {
      const { action, new_label } = decisions[sample.index] ?? (proposals ? sample : KEEP);
      const piece = chosen_on.slice(at * share, (at + 1) * share);
      return [
        ...[sample.index, action, sample.label, action === "relabel" ? new_label : null],
        ...[kind, decisions[sample.index] ? "yes" : "no"],
        ...[FORMAT, fingerprint, piece && `x${piece}`],
      ];
    }),
  ];
}
