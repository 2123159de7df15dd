// Charts of one series per member. The plot stretches with the window, and its labels are ordinary text.

import { h } from "./dom.js";
import { clock, count, percent } from "./format.js";

const COLOURS = 8;
const FEWEST_BARS = 12;
const colour = (position) => `series-${position % COLOURS}`;

export const swatch = (position) => h("span", { class: `swatch ${colour(position)}` });

function chart(description, marks, scale, [startMs, endMs], legend) {
  const grid = [0, 50, 100].map((y) => h("line", { class: "grid", x1: 0, x2: 100, y1: y, y2: y }));
  const plot = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": description };
  const labels = (kind, texts) => h("div", { class: kind }, texts.map((text) => h("span", {}, text)));
  return [
    h(
      "div",
      { class: "chart" },
      labels("scale", scale),
      h("svg", plot, grid, marks),
      labels("times", [startMs, (startMs + endMs) / 2, endMs].map(clock)),
    ),
    h("ul", { class: "legend" }, legend.map(([id, text], at) => h("li", {}, swatch(at), id, h("b", {}, text)))),
  ];
}

export function loadChart(ids, samples) {
  const endMs = samples.at(-1).ms;
  const startMs = Math.min(samples[0].ms, endMs - 60_000);
  const line = (id) => {
    let isBroken = true;
    return samples.map(({ ms, loads, afterGap }) => {
      const move = isBroken || afterGap ? "M" : "L";
      isBroken = typeof loads[id] !== "number";
      const x = ((ms - startMs) / (endMs - startMs)) * 100;
      return isBroken ? "" : `${move}${x.toFixed(2)} ${(100 - Math.min(loads[id], 1) * 100).toFixed(2)}h0`;
    });
  };
  const lines = ids.map((id, at) => h("path", { class: `line ${colour(at)}`, d: line(id).join("") }));
  const latest = samples.at(-1).loads;
  const legend = ids.map((id) => [id, typeof latest[id] === "number" ? percent(latest[id]) : "no data"]);
  return chart("Memory in use per sub-cluster, over time", lines, ["100%", "50%", "0"], [startMs, endMs], legend);
}

export function placementsChart(ids, { start_ms: firstMs, bucket_ms: bucketMs, buckets: given, counts }) {
  const add = (numbers) => numbers.reduce((total, number) => total + number, 0);
  const all = Array.from({ length: given }, (_, bucket) => ids.map((id) => counts[id]?.[bucket] ?? 0));
  // A federation that has just started would have a few thin bars in an empty chart.
  const skipped = Math.max(0, Math.min(all.findIndex(add), given - FEWEST_BARS));
  const [columns, buckets, startMs] = [all.slice(skipped), given - skipped, firstMs + skipped * bucketMs];
  const most = Math.max(4, ...columns.map(add));
  const step = 2 * 10 ** Math.floor(Math.log10(most / 2));
  const top = Math.ceil(most / step) * step;
  const width = 100 / buckets;
  const bars = columns.map((column, bucket) =>
    column.map((placed, at) => {
      const y = 100 - (add(column.slice(0, at + 1)) / top) * 100;
      const box = { x: (bucket + 0.12) * width, y, width: width * 0.76, height: (placed / top) * 100 };
      const title = h("title", {}, `${ids[at]}: ${placed} from ${clock(startMs + bucket * bucketMs)}`);
      return placed > 0 && h("rect", { class: `bar ${colour(at)}`, ...box }, title);
    }),
  );
  const legend = ids.map((id) => [id, count(add(counts[id] ?? []))]);
  const span = [startMs, startMs + buckets * bucketMs];
  return chart("Placements per sub-cluster, over time", bars, [count(top), count(top / 2), "0"], span, legend);
}
