import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { Bar } from "../charts";
import type { Edit, Queue, Suspect } from "../data";
import { editsFile, KEEP, useDecisions } from "../edits";
import { count, download, percent, precise } from "../format";
import { useResult } from "../place";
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

/** A label as people know it. Only a class has a name of its own; what is suggested for other tasks is described. */
function labelName(queue: Queue, suspect: Suspect, label: Edit["new_label"]): string {
  if (typeof label !== "number") return suspect.suggested_name || String(label);
  return queue.kind === "classes" ? (queue.class_names[label] ?? String(label)) : precise(label);
}
const editName = (queue: Queue, suspect: Suspect, edit: Edit) =>
  edit.action === "relabel" ? `relabel as ${labelName(queue, suspect, edit.new_label)}` : edit.action;

export function SuspectTile(props: {
  queue: Queue;
  suspect: Suspect;
  decision?: Edit;
  pressed?: boolean;
  onClick(): void;
}) {
  const { queue, suspect, decision, ...rest } = props;
  const edit = decision ?? suspect;
  return (
    <Tile
      preview={queue.previews[suspect.index]}
      class={decision && `decided ${decision.action}`}
      title={`#${suspect.index}: ${editName(queue, suspect, edit)}`}
      {...rest}
    >
      <span>
        <b>{suspect.label_name}</b>
        <small>{suspect.p_wrong === null ? `#${suspect.index}` : percent(suspect.p_wrong, 0)}</small>
      </span>
      <span class="edit">
        {decision && "✓ "}
        {edit.action === "relabel" ? `→ ${labelName(queue, suspect, edit.new_label)}` : edit.action}
        {!decision && "?"}
      </span>
    </Tile>
  );
}

function Review({ queue, select }: { queue: Queue; select: preact.ComponentChildren }) {
  const { suspects } = queue;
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
  const classes = Object.keys(queue.class_names)
    .map(Number)
    .filter((own) => own !== suspect.label);
  const suggested = suspect.new_label ?? (suspect.suggested === suspect.label ? null : suspect.suggested);

  const name = (label: Edit["new_label"]) => labelName(queue, suspect, label);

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
      const typing = (event.target as Element).matches(
        event.key === "Enter" ? "input, select, button" : "input, select",
      );
      const act = keys[event.key.toLowerCase()];
      if (!act || typing || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      act();
    }
    addEventListener("keydown", press);
    return () => removeEventListener("keydown", press);
  });

  /** Two classes may share a name, so each is offered with its number. */
  const offered = (own: number) => (name(own) === String(own) ? name(own) : `${name(own)} (${own})`);
  const takesNumber = queue.kind === "regression" && suspect.label !== null;
  function relabelAs(input: HTMLInputElement) {
    const typed = input.value.trim().toLowerCase();
    const named = classes.filter((own) => [offered(own), name(own)].some((one) => one.toLowerCase() === typed));
    const fitting = takesNumber ? [input.valueAsNumber].filter(Number.isFinite) : named;
    const wanted = takesNumber ? "Type a number." : "Choose one of the other classes from the list.";
    input.setCustomValidity(fitting.length === 1 ? "" : wanted);
    if (!input.reportValidity()) return;
    input.value = "";
    settle({ action: "relabel", new_label: fitting[0] });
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
              <Sample preview={queue.previews[suspect.index]} />
              <Facts
                facts={{
                  Label: <span class="large">{suspect.label_name ?? "unknown"}</span>,
                  "Wrong?": suspect.p_wrong === null ? null : `${percent(suspect.p_wrong, 0)} likely`,
                  [queue.kind === "classes" ? "Looks like" : "Suggestion"]:
                    suspect.suggested === suspect.label && queue.kind === "classes" ? null : suspect.suggested_name,
                  Reason: suspect.reason,
                  "You chose": decision && <span class="good">{editName(queue, suspect, decision)}</span>,
                }}
              />
            </div>
            <div class="choices">
              <Button class="button choice primary" onClick={() => settle(suspect)}>
                <span>Accept: {editName(queue, suspect, suspect)}</span>
                <kbd>Enter</kbd>
              </Button>
              {choice("K", "Keep", decision?.action === "keep")}
              {choice("D", "Drop", decision?.action === "drop")}
              {suggested !== null && choice("R", `Relabel as ${name(suggested)}`, decision?.new_label === suggested)}
              {(classes.length > 1 || takesNumber) && (
                <label class="choice">
                  <input
                    list="classes"
                    type={takesNumber ? "number" : "text"}
                    step="any"
                    placeholder="Another label…"
                    aria-label="Another label"
                    onKeyDown={(event) => {
                      if (event.key === "Enter") relabelAs(event.currentTarget);
                      if (event.key === "Escape") move(at);
                    }}
                  />
                  <kbd>C</kbd>
                  <datalist id="classes">
                    {classes.map((own) => (
                      <option key={own} value={offered(own)} />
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
          <Select
            label="Samples not reviewed"
            value={String(proposals)}
            options={[
              ["true", "get the proposed edit"],
              ["false", "stay as they are"],
            ]}
            onChange={(value) => setProposals(value === "true")}
          />
          <p class="hint">
            The file drops {count(dropped)} and relabels {count(relabelled)}. Read it with{" "}
            <code>Edits.load("edits.csv")</code>. Until then, your decisions are kept in this browser.
          </p>
        </Panel>
      </div>
      <Panel
        title={`Suspects ${count(first + 1)} to ${count(Math.min(first + PAGE, suspects.length))}`}
        hint="The likeliest errors come first, each with its label, the chance that it is wrong, and the edit. The arrow keys move through them."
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
