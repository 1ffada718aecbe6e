// The pieces that several views share. Users' text is only ever a text node.
import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { type Folder, type Preview, useParts } from "./data";
import { count, visible } from "./format";
import { folderName, foldersWith, useHere } from "./place";

type Children = { children?: ComponentChildren };

export function Panel(
  props: Children & { title: ComponentChildren; hint?: ComponentChildren; tools?: ComponentChildren },
) {
  return (
    <section class="panel">
      <header>
        <h2>{props.title}</h2>
        {props.tools && <div class="tools">{props.tools}</div>}
      </header>
      {props.hint && <p class="hint">{props.hint}</p>}
      {props.children}
    </section>
  );
}

export function Button(props: Children & { onClick(): void; class?: string; title?: string; pressed?: boolean }) {
  return (
    <button
      type="button"
      class={props.class ?? "button"}
      title={props.title}
      aria-pressed={props.pressed}
      onClick={props.onClick}
    >
      {props.children}
    </button>
  );
}

export function Select(props: {
  label: string;
  value: string;
  options: [string, string][];
  onChange(value: string): void;
}) {
  return (
    <label class="select">
      <span>{props.label}</span>
      <select
        aria-label={props.label}
        value={props.value}
        onChange={(event) => props.onChange(event.currentTarget.value)}
      >
        {props.options.map(([value, name]) => (
          <option key={value} value={value}>
            {name}
          </option>
        ))}
      </select>
    </label>
  );
}

/** For a run that has several results of one kind. */
export function FolderSelect({ folders, folder }: { folders: Folder[]; folder?: Folder }) {
  const { run, listing, go } = useHere();
  if (folders.length < 2 || !folder) return null;
  const options = folders.map((one): [string, string] => [one.path, folderName(one, run, listing)]);
  return (
    <Select label="From" value={folder.path} options={options} onChange={(path) => go({ chosen: { folder: path } })} />
  );
}

/** Says why there is nothing here, and how to get something. */
export function Empty({ title, code, children }: Children & { title: string; code?: string }) {
  return (
    <section class="empty">
      <h2>{title}</h2>
      <p>{children}</p>
      {code && <pre>{code}</pre>}
    </section>
  );
}

export const Notice = ({ children }: Children) => (
  <p class="notice" role="status">
    {children}
  </p>
);

export const Pending = ({ problem }: { problem?: string }) =>
  problem ? <Notice>{problem}</Notice> : <p class="loading">Loading…</p>;

export function Stat(props: Children & { name: string; value: string; onClick?(): void; tone?: "good" | "bad" }) {
  const content = (
    <>
      <span>{props.name}</span>
      <strong class={props.tone}>{props.value}</strong>
      <small>{props.children}</small>
    </>
  );
  return props.onClick ? (
    <Button class="stat" onClick={props.onClick}>
      {content}
    </Button>
  ) : (
    <div class="stat">{content}</div>
  );
}

export const isPicture = (address?: string) => /^data:image\/(png|jpeg);base64,/.test(address ?? "");

/** A token, without the blank in front of it, which would leave a stub of colour at the end of a line. */
export function Token({ text, ...marking }: { text: string; title?: string; style?: Record<string, number> }) {
  return (
    <>
      {/^ \S/.test(text) && " "}
      <mark {...marking}>{text === " " ? text : visible(text)}</mark>
    </>
  );
}

/** A sample's picture or its text. With `doubts`, the tokens «between marks» stand out. */
export function Sample({ preview, doubts }: { preview?: Preview; doubts?: boolean }) {
  if (isPicture(preview?.picture)) return <img class="sample" src={preview?.picture} alt="" />;
  if (preview?.text === undefined) return <span class="sample none">No preview</span>;
  const { text, marked, after } = preview;
  const pieces = doubts ? text.split(/(«[^«»]*»)/) : [text.trimStart()];
  return (
    <q class="sample">
      {pieces.map((piece, at) => (at % 2 ? <mark key={at}>{piece}</mark> : piece))}
      {marked && <Token text={text ? marked : marked.replace(/^ (?=\S)/, "")} />}
      {after}
    </q>
  );
}

/** Those that are undefined are left out. */
export function Facts({ facts }: { facts: Record<string, ComponentChildren> }) {
  const known = Object.entries(facts).filter(([, fact]) => fact != null && fact !== "");
  return <dl>{known.flatMap(([name, fact]) => [<dt key={name}>{name}</dt>, <dd key={`${name}:`}>{fact}</dd>])}</dl>;
}

export function Tile(
  props: Children & {
    preview?: Preview;
    doubts?: boolean;
    onClick?(): void;
    pressed?: boolean;
    class?: string;
    title?: string;
  },
) {
  const content = (
    <>
      <Sample preview={props.preview} doubts={props.doubts} />
      <span class="caption">{props.children}</span>
    </>
  );
  const style = `tile ${props.class ?? ""}`;
  return props.onClick ? (
    <Button {...props} class={style} onClick={props.onClick}>
      {content}
    </Button>
  ) : (
    <div class={style} title={props.title}>
      {content}
    </div>
  );
}

/** The caption of a prediction. Without `said`, it was right. */
export function Verdict({
  label,
  said,
  place,
  figure,
}: {
  label: string;
  said?: string;
  place: string;
  figure: string;
}) {
  return (
    <span class={Math.max(label.length, said?.length ?? 0, figure.length) > 4 ? "verdict long" : "verdict"}>
      <b>{label}</b>
      <span class={said === undefined ? "good" : "bad"}>{said === undefined ? "right" : `as ${said}`}</span>
      <small>{place}</small>
      <small>{figure}</small>
    </span>
  );
}

/** Shows the first `step` of `items`, and more on request. */
export function More<T>(props: { items: T[]; step: number; children(shown: T[]): ComponentChildren }) {
  const [most, setMost] = useState(props.step);
  const left = props.items.length - most;
  return (
    <>
      {props.children(props.items.slice(0, most))}
      {left > 0 && (
        <Button class="button more" onClick={() => setMost(most + Math.max(props.step, most))}>
          Show more ({count(left)} left)
        </Button>
      )}
    </>
  );
}

/** A heading that ends in # is that of a column of numbers. The first cell of a row with `onClick` is its button. */
export function Table(props: {
  head: string[];
  rows: { cells: ComponentChildren[]; onClick?(): void; pressed?: boolean }[];
}) {
  const style = props.head.map((name) => (name.endsWith("#") ? "number" : undefined));
  return (
    <div class="scrolls">
      <table class="list">
        <thead>
          <tr>
            {props.head.map((name, at) => (
              <th key={name} class={style[at]}>
                {name.replace(/#$/, "")}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {props.rows.map(({ cells, onClick, pressed }, row) => (
            <tr key={row}>
              {cells.map((cell, at) => (
                <td key={at} class={style[at]}>
                  {onClick && !at ? (
                    <Button class="row" onClick={onClick} pressed={pressed}>
                      {cell}
                    </Button>
                  ) : (
                    cell
                  )}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

export function Dialog({ title, onClose, children }: Children & { title: string; onClose(): void }) {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => {
    dialog.current?.setAttribute("closedby", "any");
    dialog.current?.showModal();
  }, []);
  return (
    <dialog ref={dialog} onClose={onClose} aria-label={title}>
      <Panel title={title} tools={<Button onClick={onClose}>Close</Button>}>
        {children}
      </Panel>
    </dialog>
  );
}

/** The PNG files of this pass and of the run's other results, as far as their names are `wanted`. */
export function Figures({ wanted }: { wanted(name: string): boolean }) {
  const { run, pass } = useHere();
  const folders = foldersWith(run, "figures").filter(
    (one) => one === pass || !(one.superseded || one.parts.predictions),
  );
  // A run's own figures repeat some of its callbacks', under the same names.
  const all = new Map(useParts(folders, "figures").flatMap((one) => Object.entries(one.value?.figures ?? {})));
  return (
    <div class="figures">
      {[...all].map(
        ([name, address]) =>
          wanted(name) && isPicture(address) && <img key={name} src={address} alt={name} title={`${name}.png`} />,
      )}
    </div>
  );
}
