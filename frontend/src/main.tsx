// The frame around the views. TensorBoard calls `render`, and report.html runs it at once.
import { type ComponentChildren, render as mount } from "preact";
import { useErrorBoundary } from "preact/hooks";
import { isReport, type Kind, type Parts, useListing, usePart } from "./data";
import { WithPass } from "./pass";
import { folderName, foldersWith, type Here, HereContext, passesOf, runName, usePlace, type View } from "./place";
import style from "./style.css";
import { BlameView } from "./views/blame";
import { CompareView } from "./views/compare";
import { ConfidenceView } from "./views/confidence";
import { ConfusionView } from "./views/confusion";
import { ErrorsView } from "./views/errors";
import { FindingsView } from "./views/findings";
import { GainView } from "./views/gain";
import { MethodsView } from "./views/methods";
import { ReviewView } from "./views/review";
import { SlicesView } from "./views/slices";
import { TestsView } from "./views/tests";
import { WorstView } from "./views/worst";
import { Button, Empty, Notice, Pending, Select } from "./widgets";

interface Tab {
  view: View;
  name: string;
  has: keyof Parts; // without which it can only say how to get results
  content: ComponentChildren;
  kinds?: Kind[];
}

const CLASSIFIERS: Kind[] = ["classes", "multilabel", "tokens", "pixels"];
const QUESTIONS: Record<string, Tab[]> = {
  "What was found?": [{ view: "findings", name: "Findings", has: "findings", content: <FindingsView /> }],
  "Where is it wrong?": [
    { view: "worst", name: "Worst samples", has: "worst", content: <WorstView />, kinds: ["tokens", "pixels"] },
    {
      view: "errors",
      name: "Errors",
      has: "predictions",
      content: <WithPass view={ErrorsView} />,
      kinds: ["regression"],
    },
    {
      view: "confusion",
      name: "Confusion",
      has: "predictions",
      content: <WithPass view={ConfusionView} />,
      kinds: CLASSIFIERS,
    },
    {
      view: "confidence",
      name: "Confidence",
      has: "predictions",
      content: <WithPass view={ConfidenceView} />,
      kinds: CLASSIFIERS,
    },
    { view: "slices", name: "Slices", has: "slices", content: <WithPass view={SlicesView} />, kinds: ["classes"] },
    { view: "tests", name: "Behavioural tests", has: "behavior", content: <TestsView /> },
    { view: "compare", name: "Compare", has: "predictions", content: <WithPass view={CompareView} /> },
  ],
  "Why?": [
    { view: "blame", name: "Blame", has: "blame", content: <BlameView /> },
    { view: "methods", name: "Attribution methods", has: "leaderboard", content: <MethodsView /> },
  ],
  "What do I change?": [
    { view: "review", name: "Review labels", has: "queue", content: <ReviewView /> },
    { view: "gain", name: "Gain", has: "gain", content: <GainView /> },
  ],
};

function App() {
  const { value: listing, problem } = useListing();
  const [place, go] = usePlace();
  const run = listing?.runs.find((one) => one.name === place.run) ?? listing?.runs[0];
  const passes = run ? passesOf(run) : [];
  const pass = passes.find((one) => one.path === place.pass) ?? passes.at(-1);
  const kind = usePart(pass, "predictions").value?.kind ?? "classes";
  if (!listing || !run)
    return <main>{listing ? <NoRuns logdir={listing.logdir} /> : <Pending problem={problem} />}</main>;

  // The newest run is shown only until the first move, or a run that starts later would take the page over.
  const stay: Here["go"] = (move, options) => go({ run: run.name, ...move }, options);
  const fitting = (own: Tab[]) => own.filter((tab) => tab.kinds?.includes(kind) ?? true);
  const asked = Object.values(QUESTIONS).find((own) => own.some((tab) => tab.view === place.view)) ?? [];
  const tabs = fitting(asked);
  const shown = tabs.find((tab) => tab.view === place.view) ?? tabs[0];
  const has = (tab: Tab) => foldersWith(run, tab.has).length > 0;
  const open = (tab: Tab) => stay({ view: tab.view, chosen: {} });
  return (
    <HereContext.Provider value={{ listing, run, pass, place, chosen: place.chosen ?? {}, go: stay }}>
      <header class="top">
        <nav aria-label="Questions">
          {Object.entries(QUESTIONS).map(([question, own]) => (
            <Button
              key={question}
              class="question"
              pressed={own === asked}
              onClick={() => open(fitting(own).find(has) ?? fitting(own)[0])}
            >
              {question}
            </Button>
          ))}
        </nav>
        <div class="tools">
          {isReport ? (
            <span class="hint">{runName(run, listing)}</span>
          ) : (
            <Select
              label="Run"
              value={run.name}
              options={listing.runs.map((one) => [one.name, runName(one, listing)])}
              onChange={(name) => go({ run: name, pass: undefined, threshold: undefined, chosen: {} })}
            />
          )}
          {pass && passes.length > 1 && (
            <Select
              label="Pass"
              value={pass.path === place.pass ? pass.path : ""}
              options={[
                ["", `Latest (${folderName(passes[passes.length - 1], run, listing)})`],
                ...passes.toReversed().map((one): [string, string] => [one.path, folderName(one, run, listing)]),
              ]}
              onChange={(path) => stay({ pass: path || undefined })}
            />
          )}
        </div>
      </header>
      <main>
        {problem && <Notice>{problem}</Notice>}
        {tabs.length > 1 && (
          <nav class="tabs" aria-label="Views">
            {tabs.map((tab) => (
              <Button
                key={tab.view}
                class={has(tab) ? "tab" : "tab faint"}
                pressed={tab === shown}
                onClick={() => open(tab)}
              >
                {tab.name}
              </Button>
            ))}
          </nav>
        )}
        <Guarded key={`${run.name} ${shown?.view}`}>{shown?.content}</Guarded>
      </main>
    </HereContext.Provider>
  );
}

const NoRuns = ({ logdir }: { logdir: string }) => (
  <Empty title={`There are no results of lit_attrib in ${logdir} yet`} code="Trainer(callbacks=[Diagnostics()])">
    Train with this callback, and they will appear here after the first validation. If you have done so, check that
    --logdir names the folder that your logger writes to.
  </Empty>
);

/** A file that was altered can hold anything, and must not take the rest of the page with it. */
function Guarded({ children }: { children: ComponentChildren }) {
  const [error] = useErrorBoundary();
  return error ? (
    <Notice>These results cannot be shown. Their files may have been altered. ({String(error)})</Notice>
  ) : (
    children
  );
}

/** TensorBoard has its own switch for the dark theme, and a report follows the system's. */
function followTheme() {
  const outer = parent.document.body;
  const follow = () => {
    document.documentElement.style.colorScheme = outer.classList.contains("dark-mode") ? "dark" : "light";
  };
  new MutationObserver(follow).observe(outer, { attributeFilter: ["class"] });
  follow();
}

export function render() {
  document.head.append(Object.assign(document.createElement("style"), { textContent: style }));
  if (!isReport) followTheme();
  mount(<App />, document.body.appendChild(document.createElement("div")));
}

if (isReport) render();
