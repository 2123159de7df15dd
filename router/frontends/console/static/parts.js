// The pieces that pages are made of.

import { h } from "./dom.js";
import { count, percent, sentenceCase } from "./format.js";
import { changeQuery, here } from "./place.js";

const TYPING_PAUSE_MS = 150;
const TONES = {
  good: ["healthy", "succeeded", "passed", "met"],
  busy: ["running", "preparing", "fault", "recovering", "in force"],
  warn: ["cordoned", "draining", "warming up", "paused", "overloaded", "no nodes", "accepted", "stopped",
    "decommissioning", "stale"],
  bad: ["not answering", "refusing probes", "failed", "unhealthy", "lost", "missed"],
};

export function badge(text) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(text.toLowerCase()));
  return h("span", { class: `badge ${tone ?? ""}` }, sentenceCase(text));
}

export const heading = (title, ...more) => h("div", { key: "heading", class: "heading" }, h("h1", {}, title), more);
export const card = (title, ...body) => h("section", { key: title, class: "card" }, h("h2", {}, title), body);
export const notice = (text, tone = "warn") => h("p", { key: text, class: `notice ${tone}` }, text);
export const empty = (...body) => h("p", { class: "empty" }, body);
export const detail = (...body) => h("div", { class: "detail" }, body);
export const link = (href, text) => h("a", { href }, text);
export const button = (text, onclick, more = {}) => h("button", { type: "button", onclick, ...more }, text);

/** Nothing, unless the address is a web page's. */
export const outsideLink = (url, text, more = {}) =>
  /^https?:\/\//i.test(url ?? "") && h("a", { href: url, target: "_blank", rel: "noopener noreferrer", ...more }, text);

export function meter(fraction, { warns = true } = {}) {
  const bar = h("rect", { width: percent(Math.min(Math.max(fraction, 0), 1)), height: "100%" });
  return h("svg", { class: `meter ${warns && fraction > 0.9 ? "full" : ""}`, "aria-hidden": "true" }, bar);
}

export const gauge = (fraction, text) => h("div", { class: "gauge" }, meter(fraction), h("span", {}, text));

/** A column is [title, item => cell, class]. */
export function table(name, columns, items, keyOf, whenEmpty = "Nothing here.") {
  if (!items.length) return empty(whenEmpty);
  const shown = columns.filter(Boolean);
  const cells = (item) => shown.map(([, cell, kind]) => h("td", { class: kind }, cell(item)));
  const row = (item) => h("tr", { key: keyOf(item) }, cells(item));
  const head = h("tr", {}, shown.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title)));
  const body = h("table", { "aria-label": name }, h("thead", {}, head), h("tbody", {}, items.map(row)));
  return h("div", { key: name, class: "scrolls" }, body);
}

export const facts = (pairs) =>
  h("dl", {}, pairs.filter((pair) => pair && pair[1]).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

export const field = (label, control, kind) => h("label", { key: label, class: kind }, h("span", {}, label), control);

export const select = (attributes, choices) =>
  h("select", attributes, choices.map(([value, text]) => h("option", { key: value, value }, text)));

export const filters = (...fields) => h("div", { key: "filters", class: "filters", role: "search" }, fields);

export function textFilter(name, label, placeholder) {
  const oninput = (event) => changeQuery({ [name]: event.target.value, page: "" }, TYPING_PAUSE_MS);
  const input = h("input", { type: "search", name, placeholder, value: here().query[name] ?? "", oninput });
  return field(label, input, name === "search" && "wide");
}

export function choiceFilter(name, label, values, text = (value) => value) {
  const oninput = (event) => changeQuery({ [name]: event.target.value, page: "" });
  const chosen = here().query[name] ?? "";
  const choices = [...new Set(["", ...values, chosen])].map((value) => [value, value ? text(value) : "All"]);
  return field(label, select({ name, value: chosen, oninput }, choices));
}

export const memberFilter = (status) => choiceFilter("member", "Sub-cluster", status.members.map((member) => member.id));

export function pager({ page, pages, total, first, last }) {
  // A button that is really disabled would drop the keyboard's focus.
  const step = (text, to) => {
    const isOff = to < 1 || to > pages;
    return button(text, () => isOff || changeQuery({ page: to }), { "aria-disabled": String(isOff) });
  };
  const range = h("span", {}, `${count(first)}–${count(last)} of ${count(total)}`);
  const steps = pages > 1 && [step("Previous", page - 1), step("Next", page + 1)];
  return total > 0 && h("nav", { key: "pager", class: "pager", "aria-label": "Paging" }, range, steps);
}
