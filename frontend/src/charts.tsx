// Charts are plain elements placed by percentages, so their text stays sharp at any size and their marks can be buttons.
import type { ComponentChildren } from "preact";
import { brief } from "./format";
import { range } from "./rows";

export type Span = [low: number, high: number];
export interface Axis {
  span: Span;
  title: string;
  show?(value: number): string;
}
type Maybe = number | null | undefined;

export const along = ([low, high]: Span, value: number) =>
  `${Math.min(100, Math.max(0, (100 * (value - low)) / (high - low)))}%`;

/** All the defined `values`, with a margin. */
export function spanOf(values: Iterable<Maybe>, margin = 0.08): Span {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values)
    if (value != null && Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  if (low > high) return [0, 1];
  const room = high > low ? margin * (high - low) : Math.abs(low) / 50 || 0.5;
  return [low - room, high + room];
}

function ticks([low, high]: Span): number[] {
  const power = 10 ** Math.floor(Math.log10((high - low) / 6));
  const step = power * ([1, 2, 5].find((factor) => (high - low) / (power * factor) <= 6) ?? 10);
  const first = Math.ceil(low / step - 1e-9);
  return range(Math.floor(high / step + 1e-9) - first + 1).map((at) => (first + at) * step);
}

export function Plot({ x, y, height, children }: { x: Axis; y?: Axis; height: number; children: ComponentChildren }) {
  return (
    <figure class={y ? "plot with-y" : "plot"}>
      {y && <span class="y-title">{y.title}</span>}
      <div class="area" style={{ height: `${height}px` }}>
        {y &&
          ticks(y.span).map((tick) => (
            <span key={tick} class="y-tick" style={{ bottom: along(y.span, tick) }}>
              <span>{(y.show ?? brief)(tick)}</span>
            </span>
          ))}
        {ticks(x.span).map((tick) => (
          <span key={tick} class="x-tick" style={{ left: along(x.span, tick) }}>
            {(x.show ?? brief)(tick)}
          </span>
        ))}
        {children}
      </div>
      <figcaption>{x.title}</figcaption>
    </figure>
  );
}

export function Dots({ x, y, points }: { x: Span; y: Span; points: number[][] }) {
  return (
    <svg class="marks" aria-hidden="true">
      {points.map(([across, up], at) => (
        <circle key={at} cx={along(x, across)} cy={along([y[1], y[0]], up)} r={points.length > 400 ? 1.8 : 3.5} />
      ))}
    </svg>
  );
}

export const Diagonal = () => (
  <svg class="marks" aria-hidden="true">
    <line x1="0" y1="100%" x2="100%" y2="0" />
  </svg>
);

/** A value and its interval, as a mark in a table's cell. `line` is a value to hold it against. */
export function Interval(props: { span: Span; value: Maybe; low?: Maybe; high?: Maybe; line?: Maybe; tone?: string }) {
  const { span, value, low, high, line } = props;
  return (
    <span class={`interval ${props.tone ?? ""}`}>
      {line != null && <i class="line" style={{ left: along(span, line) }} />}
      {low != null && high != null && (
        <i class="whisker" style={{ left: along(span, low), right: along([span[1], span[0]], high) }} />
      )}
      {value != null && <i class="dot" style={{ left: along(span, value) }} />}
    </span>
  );
}

export const Bar = ({ share, tone = "" }: { share: number; tone?: string }) => (
  <span class={`bar ${tone}`}>
    <i style={{ width: along([0, 1], share) }} />
  </span>
);
