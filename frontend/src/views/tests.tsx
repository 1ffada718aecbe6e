import { Interval } from "../charts";
import type { Case, Test } from "../data";
import { count, percent, plural } from "../format";
import { useHere, useResult } from "../place";
import { Empty, Figures, FolderSelect, Panel, Pending, Table } from "../widgets";

export const testName = (test: Test) => test.id.split("::").at(-1);
export const worstFirst = (tests: Test[]) =>
  tests.toSorted(
    (a, b) =>
      Number(a.status === "passed") - Number(b.status === "passed") || (b.failure_rate ?? 0) - (a.failure_rate ?? 0),
  );
/** A picture or an array is a file of the suite, which may lie anywhere. The run has a figure of it. */
export const isFile = (one: Case) => /^files\/\w+\./.test(one.inputs[0]);

export function TestsView() {
  const { chosen, go } = useHere();
  const { value, problem, ...choice } = useResult("behavior");
  if (!choice.folder)
    return (
      <Empty title="This run has no behavioural tests" code="Trainer(callbacks=[BehaviorMonitor(suite)])">
        A behavioural test checks a habit of the model, such as giving the same answer after a typo. This callback runs
        a suite of them.
      </Empty>
    );
  if (!value) return <Pending problem={problem} />;
  const tests = worstFirst(value.tests);
  const test = tests.find((one) => one.id === chosen.test) ?? tests[0];
  const letters = (name: string) => name.replace(/[^A-Za-z0-9]/g, "");
  const hasFigure = (name: string) =>
    name.startsWith("behavior_worst_") &&
    letters(test.id.replace(".py::", "")).endsWith(letters(name.slice("behavior_worst_".length)));
  return (
    <div class="split">
      <Panel
        title="Behavioural tests"
        hint="The line marks the failure rate that a test allows."
        tools={<FolderSelect {...choice} />}
      >
        <Table
          head={["Test", "Result", "Failed#", "Failure rate"]}
          rows={tests.map((one) => ({
            cells: [
              testName(one),
              <span
                key="status"
                class={`badge ${one.status === "passed" ? "good" : one.status === "not_applicable" ? "" : "bad"}`}
              >
                {one.status.replace("_", " ")}
              </span>,
              `${count(one.failed)} of ${count(one.failed + one.passed)}`,
              <Interval
                key="rate"
                span={[0, 1]}
                value={one.failure_rate}
                low={one.interval[0]}
                high={one.interval[1]}
                line={one.max_failure_rate}
                tone={one.status === "passed" ? "" : "bad"}
              />,
            ],
            onClick: () => go({ chosen: { ...chosen, test: one.id } }),
            pressed: one === test,
          }))}
        />
      </Panel>
      {test && (
        <Panel
          title={test.id}
          hint={
            test.cases.length
              ? `The model does not pass ${plural(test.failed + test.errored, "cases")}. The worst come first.`
              : "No case fails."
          }
        >
          <Figures wanted={hasFigure} />
          {test.cases.map((one) => (
            <FailedCase key={one.number} test={test} failed={one} />
          ))}
        </Panel>
      )}
    </div>
  );
}

/** The original and its worst variant, or the worst example alone. */
export function FailedCase({ test, failed }: { test: Test; failed: Case }) {
  const alone = !failed.worst || ["minimum_functionality", "mft"].includes(test.test_type);
  const [first, last] = [failed.inputs[0], failed.inputs[failed.worst]].map((text) => text.split(/(\b)/));
  const said = (example: number) => {
    const [prediction, probability, label] = [
      failed.predictions[example],
      failed.probabilities[example],
      failed.labels[example],
    ];
    return [
      prediction,
      probability !== null && `(${percent(probability, 0)})`,
      alone && label !== null && `but should be ${[label].flat().join(" or ")}`,
    ]
      .filter((part) => part !== null && part !== false)
      .join(" ");
  };
  const marked = (words: string[], others: string[]) =>
    words.map((word, at) => (alone || others.includes(word) ? word : <mark key={at}>{word}</mark>));
  return (
    <div class="case">
      {(alone ? [failed.worst] : [0, failed.worst]).map((example) => (
        <p key={example}>
          <span>
            {isFile(failed)
              ? `Case ${failed.number}${alone ? "" : example ? ", changed" : ", original"}`
              : example
                ? marked(last, first)
                : marked(first, last)}
          </span>
          <b class={example === failed.worst ? "bad" : ""}>{said(example)}</b>
        </p>
      ))}
      {failed.error && <p class="bad">{failed.error}</p>}
    </div>
  );
}
