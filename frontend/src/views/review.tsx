import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { Bar } from "../charts";
import { type Edit, type Queue, type Suspect, usePart } from "../data";
import { editsFile, KEEP, useDecisions } from "../edits";
import { count, download, percent } from "../format";
import { labelName, type Naming, typingFor } from "../labels";
import { useHere, useResult } from "../place";
import { Button, Empty, Facts, FolderSelect, Notice, Panel, Pending, Sample, Select, Tile } from "../widgets";

const PAGE = 48;

export function ReviewView() {
  const { value: queue, problem, ...choice } = useResult("queue");
  if (!choice.folder)
    return (
      <Empty
        title="This run's labels have not been checked yet"
        code={
          'curate(loop).report(f"{trainer.log_dir}/curation")\n# or, from the one fit that you run anyway:\nTrainer(callbacks=[LabelMonitor()])'
        }
      >
        Either of these finds the training labels that are probably wrong. You can then keep, drop or relabel each
        sample here.
      </Empty>
    );
  if (!queue) return <Pending problem={problem} />;
  const select = <FolderSelect {...choice} />;
  return queue.suspects.length ? (
    <Review key={queue.id} queue={queue} select={select} />
  ) : (
    <Panel title="No label is suspect" tools={select} />
  );
}

const editName = (naming: Naming, edit: Edit) =>
  edit.action === "relabel" ? `relabel as ${labelName(naming, edit.new_label)}` : edit.action;
const proposes = (queue: Queue) => queue.figures.maker !== "audit";
const marksTokens = ({ kind }: Queue) => kind === "tokens" || kind === null;
/** A mask or a text's tokens cannot be put into a few words, so the sample itself shows what is doubted. */
const DOUBTS: Record<string, string | undefined> = {
  tokens: "The doubted tokens are marked.",
  pixels: "The pixels whose labels are doubted are red.",
};

/** A curation names only the outputs that it doubts, and the run's predictions have the others. */
function useNaming({ kind, class_names: names }: Queue): Naming {
  const table = usePart(useHere().pass, "predictions").value;
  const all = table?.kind === kind && kind !== "classes" ? table.class_names : undefined;
  const agrees = all && Object.entries(names).every(([number, name]) => all[Number(number)] === name);
  return agrees ? { kind, names: all, outputs: all.length } : { kind, names };
}

export function SuspectTile(props: {
  queue: Queue;
  naming: Naming;
  suspect: Suspect;
  decision?: Edit;
  pressed?: boolean;
  onClick(): void;
}) {
  const { queue, naming, suspect, decision, ...rest } = props;
  const edit = decision ?? suspect;
  const words = edit.action === "relabel" ? `→ ${labelName(naming, edit.new_label)}` : edit.action;
  return (
    <Tile
      preview={queue.previews[suspect.index]}
      doubts={marksTokens(queue)}
      class={decision && `decided ${decision.action}`}
      title={`#${suspect.index}: ${editName(naming, edit)}`}
      {...rest}
    >
      <span>
        <b>{DOUBTS[queue.kind ?? ""] ? `#${suspect.index}` : suspect.label_name}</b>
        <small>{suspect.p_wrong === null ? `#${suspect.index}` : percent(suspect.p_wrong, 0)}</small>
      </span>
      <span class="edit">{decision ? `✓ ${words}` : proposes(queue) ? `${words}?` : "\u00a0"}</span>
    </Tile>
  );
}

function Review({ queue, select }: { queue: Queue; select: preact.ComponentChildren }) {
  const { suspects } = queue;
  const naming = useNaming(queue);
  const { decisions, decide, saved } = useDecisions(queue);
  const [at, setAt] = useState(() =>
    Math.max(
      0,
      suspects.findIndex((one) => !decisions[one.index]),
    ),
  );
  const [proposals, setProposals] = useState(true);
  const history = useRef<{ at: number; was?: Edit }[]>([]);
  const card = useRef<HTMLDivElement>(null);
  const suspect = suspects[at];
  const decision = decisions[suspect.index];
  const suggested = suspect.new_label ?? (suspect.suggested === suspect.label ? null : suspect.suggested);
  const looksRight = suspect.label !== null && suspect.suggested === suspect.label;
  const typing = typingFor(naming, suspect);
  const doubts = DOUBTS[queue.kind ?? ""];

  function move(to: number) {
    setAt(Math.min(suspects.length - 1, Math.max(0, to)));
    card.current?.focus({ preventScroll: true });
  }
  function settle({ action, new_label }: Edit) {
    history.current.push({ at, was: decision });
    decide(suspect.index, { action, new_label });
    move(at + 1);
  }
  function undo() {
    const last = history.current.pop() ?? { at };
    decide(suspects[last.at].index, last.was);
    move(last.at);
  }
  const keys: Record<string, (() => void) | undefined> = {
    k: () => settle(KEEP),
    d: () => settle({ action: "drop", new_label: null }),
    r: () => suggested !== null && settle({ action: "relabel", new_label: suggested }),
    c: () => card.current?.querySelector("input")?.focus(),
    enter: () => settle(suspect),
    u: undo,
    arrowleft: () => move(at - 1),
    arrowright: () => move(at + 1),
  };
  useEffect(() => card.current?.focus({ preventScroll: true }), []);
  useLayoutEffect(() => {
    function press(event: KeyboardEvent) {
      const taken = (event.target as Element).matches(
        event.key === "Enter" ? "input, select, button" : "input, select",
      );
      const act = keys[event.key.toLowerCase()];
      if (!act || taken || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      act();
    }
    addEventListener("keydown", press);
    return () => removeEventListener("keydown", press);
  });

  function relabelAs(input: HTMLInputElement) {
    const new_label = typing?.read(input.value.trim());
    input.setCustomValidity(new_label === undefined ? (typing?.advice ?? "") : "");
    if (!input.reportValidity() || new_label === undefined) return;
    input.value = "";
    settle({ action: "relabel", new_label });
  }
  const choice = (key: string, words: string, pressed?: boolean) => (
    <Button class="button choice" onClick={() => keys[key.toLowerCase()]?.()} pressed={pressed}>
      <span>{words}</span>
      <kbd>{key}</kbd>
    </Button>
  );
  const reviewed = suspects.filter((one) => decisions[one.index]).length;
  const file = editsFile(queue, decisions, proposals);
  const [dropped, relabelled] = ["drop", "relabel"].map((action) => file.filter((row) => row[1] === action).length);
  const first = at - (at % PAGE);
  return (
    <div class="split review">
      <div class="stack">
        <div ref={card} tabIndex={-1}>
          <Panel
            title={`Suspect ${count(at + 1)} of ${count(suspects.length)}`}
            tools={
              <span class="hint">
                #{suspect.index} {suspect.source}
              </span>
            }
          >
            <div class="detail">
              <Sample preview={queue.previews[suspect.index]} doubts={marksTokens(queue)} />
              <Facts
                facts={{
                  Label: doubts ? null : <span class="large">{suspect.label_name ?? "unknown"}</span>,
                  "Wrong?": suspect.p_wrong === null ? null : `${percent(suspect.p_wrong, 0)} likely`,
                  [queue.kind === "classes" ? "Looks like" : "Suggestion"]: looksRight ? null : suspect.suggested_name,
                  Reason: suspect.reason,
                  "You chose": decision && <span class="good">{editName(naming, decision)}</span>,
                }}
              />
            </div>
            {doubts && <p class="hint">{doubts}</p>}
            <div class={typeof suggested === "string" || queue.kind === "multilabel" ? "choices wide" : "choices"}>
              {proposes(queue) && (
                <Button class="button choice primary" onClick={() => settle(suspect)}>
                  <span>Accept: {editName(naming, suspect)}</span>
                  <kbd>Enter</kbd>
                </Button>
              )}
              {choice("K", "Keep", decision?.action === "keep")}
              {choice("D", "Drop", decision?.action === "drop")}
              {suggested !== null &&
                choice("R", `Relabel as ${labelName(naming, suggested)}`, decision?.new_label === suggested)}
              {typing && (
                <label class="choice">
                  <input
                    list="offers"
                    placeholder={typing.placeholder}
                    aria-label="Another label"
                    autocomplete="off"
                    onInput={(event) => event.currentTarget.setCustomValidity("")}
                    onKeyDown={(event) => {
                      if (event.key === "Enter") relabelAs(event.currentTarget);
                      if (event.key === "Escape") move(at);
                    }}
                  />
                  <kbd>C</kbd>
                  <datalist id="offers">
                    {typing.offers.map((offer) => (
                      <option key={offer} value={offer} />
                    ))}
                  </datalist>
                </label>
              )}
              {choice("U", "Undo")}
            </div>
          </Panel>
        </div>
        <Panel
          title={`${count(reviewed)} of ${count(suspects.length)} reviewed`}
          tools={
            <Button class="button primary" onClick={() => download("edits.csv", file)}>
              Download edits.csv
            </Button>
          }
        >
          <Bar share={reviewed / suspects.length} />
          {!saved && (
            <Notice>This browser does not let the page keep your decisions. Download them before you close it.</Notice>
          )}
          {proposes(queue) && (
            <Select
              label="Samples not reviewed"
              value={String(proposals)}
              options={[
                ["true", "get the proposed edit"],
                ["false", "stay as they are"],
              ]}
              onChange={(value) => setProposals(value === "true")}
            />
          )}
          <p class="hint">
            The file drops {count(dropped)} and relabels {count(relabelled)}. Read it with{" "}
            <code>Edits.load("edits.csv")</code>. Until then, your decisions are kept in this browser.
          </p>
        </Panel>
      </div>
      <Panel
        title={`Suspects ${count(first + 1)} to ${count(Math.min(first + PAGE, suspects.length))}`}
        hint="The likeliest errors come first, each with the chance that its label is wrong. The arrow keys move through them."
        tools={
          <>
            {select}
            {first > 0 && <Button onClick={() => move(first - PAGE)}>Previous</Button>}
            {first + PAGE < suspects.length && <Button onClick={() => move(first + PAGE)}>Next</Button>}
          </>
        }
      >
        <div class="tiles small">
          {suspects.slice(first, first + PAGE).map((one, place) => (
            <SuspectTile
              key={one.index}
              queue={queue}
              naming={naming}
              suspect={one}
              decision={decisions[one.index]}
              pressed={one === suspect}
              onClick={() => move(first + place)}
            />
          ))}
        </div>
      </Panel>
    </div>
  );
}
