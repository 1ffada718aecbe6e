// Numbers as people read them, and files as spreadsheets do.

type Maybe = number | null | undefined;

const defined = (show: (value: number) => string) => (value: Maybe) =>
  value == null || !Number.isFinite(value) ? "n/a" : show(value).replace("-", "\u2212");

export const count = defined((value) => Math.round(value).toLocaleString("en"));
export const compact = defined((value) => value.toLocaleString("en", { notation: "compact" }));
export const percent = (value: Maybe, digits = 1) => defined((own) => `${(100 * own).toFixed(digits)}%`)(value);
export const decimal = (value: Maybe, digits = 3) => defined((own) => own.toFixed(digits))(value);
export const brief = defined((value) =>
  Number(value.toPrecision(3)).toLocaleString("en", { maximumFractionDigits: 9 }),
);
export const precise = defined((value) => value.toLocaleString("en", { maximumSignificantDigits: 5 }));
export const signed = (value: Maybe, show: (value: Maybe) => string = brief) =>
  (value && value > 0 ? "+" : "") + show(value);
/** A token's name without its leading space. One that is all blanks is spelled out. */
export const visible = (name: string) =>
  (name.trim() ? name.replace(/^ /, "") : name.replaceAll(" ", "␣")).replaceAll("\n", "↵").replaceAll("\t", "⇥");
export const plural = (number: number, things: string) =>
  `${count(number)} ${number === 1 ? things.slice(0, -1) : things}`;

/** Text that a spreadsheet would run as a formula gets a leading apostrophe. */
function cell(value: string | number | null | undefined): string {
  if (typeof value !== "string") return String(value ?? "");
  const text = /^[=+\-@\t\r]/.test(value) ? `'${value}` : value;
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

export function download(name: string, lines: (string | number | null | undefined)[][]) {
  const text = lines.map((line) => `${line.map(cell).join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(text, { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
