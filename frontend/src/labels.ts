// A suspect's new label, between the words that a reviewer reads or types and the cell that edits.csv holds.
import type { NewLabel, Queue, Suspect } from "./data";
import { precise } from "./format";

/** Of a queue's classes, or of its outputs. `outputs` is their number, if that is known. */
export interface Naming {
  kind: Queue["kind"];
  names: Queue["class_names"];
  outputs?: number;
}

const PAIR = /(\d+) *= *(\S+)/g;
const nameOf = ({ names }: Naming, number: number) => names[number] ?? String(number);
const numbersOf = ({ names }: Naming) => Object.keys(names).map(Number);
const called = (naming: Naming, text: string) =>
  numbersOf(naming).filter((own) => nameOf(naming, own).toLowerCase() === text.toLowerCase());
const finite = (text: string) => [Number(text.replace("\u2212", "-"))].find((own) => text && Number.isFinite(own));

export function labelName(naming: Naming, label: NewLabel): string {
  if (typeof label === "number") return naming.kind === "classes" ? nameOf(naming, label) : precise(label);
  return [...(label ?? "").matchAll(PAIR)]
    .map(([, output, value]) => {
      const name = nameOf(naming, Number(output));
      if (naming.kind === "multilabel") return Number(value) ? name : `not ${name}`;
      return `${name}=${precise(Number(value))}`;
    })
    .join(", ");
}

/** How a reviewer types a label of their own. `read` gives undefined for what it cannot understand. */
export interface Typing {
  placeholder: string;
  advice: string;
  offers: string[];
  read(text: string): NewLabel | undefined;
}

export function typingFor(naming: Naming, suspect: Suspect): Typing | undefined {
  if (naming.kind === "classes") return ofClasses(naming, suspect);
  // Only a regression with one output has a number for its label.
  if (naming.kind === "regression" && suspect.label !== null)
    return { placeholder: "Another value…", advice: "Type a number, such as -2.5.", offers: [], read: finite };
  if (naming.kind === "regression" || naming.kind === "multilabel") return ofOutputs(naming);
  return undefined;
}

function ofClasses(naming: Naming, suspect: Suspect): Typing | undefined {
  const others = numbersOf(naming).filter((own) => own !== suspect.label);
  // Two classes may share a name, so each is offered with its number.
  const offer = (own: number) =>
    nameOf(naming, own) === String(own) ? String(own) : `${nameOf(naming, own)} (${own})`;
  if (!others.length) return undefined;
  return {
    placeholder: "Another label…",
    advice: "Choose one of the other classes from the list.",
    offers: others.map(offer),
    read(text) {
      const named = called(naming, text);
      const fitting = others.filter((own) => offer(own).toLowerCase() === text.toLowerCase() || named.includes(own));
      return fitting.length === 1 ? fitting[0] : undefined;
    },
  };
}

/** Takes "joy, not anger" or "price=2.5", and the file's own "3=1 5=0". */
function ofOutputs(naming: Naming): Typing {
  const isYesOrNo = naming.kind === "multilabel";
  const names = numbersOf(naming).map((own) => nameOf(naming, own));
  const example = isYesOrNo ? `${names[0] ?? 0}, not ${names[1] ?? 1}` : `${names[0] ?? 0}=2.5`;
  function outputOf(name: string): number | undefined {
    const fitting = /^\d{1,9}$/.test(name) ? [Number(name)] : called(naming, name);
    return fitting.length === 1 && fitting[0] < (naming.outputs ?? Infinity) ? fitting[0] : undefined;
  }
  function pairOf(part: string): (number | undefined)[] {
    const stated = /^(.+?) *= *(\S+)$/.exec(part);
    if (stated) return [outputOf(stated[1]), finite(stated[2])];
    if (!isYesOrNo) return [];
    return outputOf(part) === undefined ? [outputOf(part.replace(/^not +/i, "")), 0] : [outputOf(part), 1];
  }
  return {
    placeholder: `Or type: ${example}`,
    advice: `Name each ${isYesOrNo ? "label" : "output"} that changes once, with commas between them, as in: ${example}`,
    offers: names.flatMap((name) => (isYesOrNo ? [name, `not ${name}`] : [`${name}=`])),
    read(text) {
      const pairs = text.split(/^(\d+=[^ ,;]+ *)+$/.test(text) ? / +/ : / *[,;] */).map(pairOf);
      const fits = ([output, value]: (number | undefined)[]) =>
        output !== undefined && value !== undefined && (!isYesOrNo || value === 0 || value === 1);
      const once = new Set(pairs.map(([output]) => output)).size === pairs.length;
      return once && pairs.every(fits) ? pairs.map((pair) => pair.join("=")).join(" ") : undefined;
    },
  };
}
