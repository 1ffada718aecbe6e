import { usePart, type Worst } from "../data";
import { decimal, percent, visible } from "../format";
import { useHere } from "../place";
import { Empty, More, Panel, Pending, Sample, Table, Token } from "../widgets";

export function WorstView() {
  const { pass } = useHere();
  const { value: found, problem } = usePart(pass, "worst");
  if (!pass?.parts.worst)
    return (
      <Empty title="This pass did not store its worst samples">
        A pass does so when it draws its figures. Choose another.
      </Empty>
    );
  if (!found) return <Pending problem={problem} />;
  const { images } = found;
  return (
    <Panel
      title={images ? "The worst images" : "The worst spans"}
      hint={
        images
          ? "Each image is beside its true and its predicted mask."
          : "The redder a token, the higher its loss. Point at one to see what the model predicted."
      }
    >
      <WorstList found={found} />
      {images && (
        <More items={images} step={20}>
          {(some) => (
            <Table
              head={["Image", "Loss#", "Accuracy#", "IoU#", images[0]?.source ? "File" : ""]}
              rows={some.map((one) => ({
                cells: [`#${one.index}`, decimal(one.loss), percent(one.accuracy), decimal(one.iou), one.source],
              }))}
            />
          )}
        </More>
      )}
    </Panel>
  );
}

export function WorstList({ found, most }: { found: Worst; most?: number }) {
  return found.images ? <Masks found={found} most={most} /> : <Spans found={found} most={most} />;
}

function Spans({ found: { spans = [], tokens = [] }, most }: { found: Worst; most?: number }) {
  const largest = Math.max(1e-9, ...tokens.map((token) => token.loss ?? 0));
  return spans.slice(0, most).map(({ span, index, loss }) => (
    <div key={span} class="span">
      <small>
        #{index}, loss {decimal(loss, 2)}
      </small>
      <p>
        {tokens
          .filter((token) => token.span === span)
          .map((token, at) => (
            <Token
              key={token.position}
              text={at ? token.text : token.text.replace(/^ (?=\S)/, "")}
              style={{ "--share": (token.loss ?? 0) / largest }}
              title={
                token.loss === null
                  ? "Not scored"
                  : `“${visible(token.label)}”, predicted as “${visible(token.prediction)}”, loss ${decimal(token.loss, 2)}`
              }
            />
          ))}
      </p>
    </div>
  ));
}

export function Masks({ found, most, only }: { found: Worst; most?: number; only?: number }) {
  const { images = [], previews, figures } = found;
  const shown = images.filter(({ index }) => previews.truth?.[index] && (only ?? index) === index).slice(0, most);
  const colour = (number: number) => /^#[0-9a-f]{6}$/.exec(figures.colours?.[number] ?? "")?.[0];
  return (
    <>
      {!most && shown.length > 0 && (
        <p class="legend">
          {figures.class_names?.map((name, number) => (
            <span key={number}>
              <i style={{ background: colour(number) }} />
              {name}
            </span>
          ))}
        </p>
      )}
      <div class="masks">
        {shown.map(({ index, loss, iou }) => (
          <figure key={index}>
            {(["input", "truth", "prediction"] as const).map((kind) => (
              <Sample key={kind} preview={previews[kind]?.[index]} />
            ))}
            <small>
              #{index}, loss {decimal(loss, 2)}
            </small>
            <small>Truth</small>
            <small>Prediction{!most && `, IoU ${decimal(iou, 2)}`}</small>
          </figure>
        ))}
      </div>
    </>
  );
}
