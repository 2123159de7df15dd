import { get } from "../api.js";
import { loadChart, placementsChart, swatch } from "../charts.js";
import { INTENTS, askToSetIntent } from "../dialogs.js";
import { h } from "../dom.js";
import { count, memory, percent, sum } from "../format.js";
import { hasFigures, loadOf, samples } from "../load-history.js";
import { badge, button, card, detail, empty, gauge, heading, link, outsideLink, table } from "../parts.js";
import { address } from "../place.js";

const UNKNOWN = "Unknown";
const ifKnown = (cell) => (member) => (hasFigures(member) ? cell(member) : detail(UNKNOWN));

function totals(members) {
  const heard = members.filter(hasFigures);
  const [used, all] = [sum(heard, "used_memory_mb"), sum(heard, "memory_mb")];
  const tile = (name, value, note) => h("div", { class: "card tile" }, detail(name), h("b", {}, value), detail(note));
  const unknown = members.filter((member) => !hasFigures(member)).map(({ id }) => id);
  const without = unknown.length ? `, without ${unknown.join(", ")}` : "";
  const isBlind = unknown.length > 0 && heard.length === 0;
  const figure = (name, value, note) => (isBlind ? tile(name, UNKNOWN, "") : tile(name, value, note + without));
  const nodes = isBlind ? "" : `${count(sum(heard, "nodes"))} nodes${without}`;
  const taking = members.filter((member) => !member.obstacle).length;
  return h("div", { key: "totals", class: "tiles" }, [
    tile("Sub-clusters taking work", `${taking} of ${members.length}`, nodes),
    figure("Memory in use", percent(used / all), `${memory(used)} of ${memory(all)}`),
    figure("Running", count(sum(heard, "running")), "applications"),
    figure("Waiting", count(sum(heard, "pending")), `${memory(sum(heard, "pending_memory_mb"))} asked for`),
  ]);
}

function actions({ id, intent }) {
  const change = (to) => {
    const [verb] = INTENTS[to];
    return button(verb, () => askToSetIntent(id, to), { "aria-label": `${verb} ${id}` });
  };
  return [change(intent === "active" ? "cordoned" : "active"), intent !== "draining" && change("draining")];
}

function membersTable({ members, is_administrator: isAdministrator }) {
  const name = (member) => [
    h("span", { class: "name" }, swatch(members.indexOf(member)), outsideLink(member.page, member.id) || member.id),
    detail([member.active_address, ...Object.entries(member.labels).map((pair) => pair.join("="))].join(" · ")),
  ];
  const load = (member) => [
    gauge(loadOf(member), percent(loadOf(member))),
    detail(`${memory(member.used_memory_mb)} of ${memory(member.memory_mb)}`),
  ];
  const to = (path, field, query) =>
    ifKnown((member) => link(address(path, { member: member.id, ...query }), count(member[field])));
  const columns = [
    ["Sub-cluster", name, "tight"],
    ["Health", (member) => [badge(member.status), detail(member.detail)]],
    ["Intent", (member) => badge(member.intent)],
    ["Memory", ifKnown(load)],
    ["Nodes", to("nodes", "nodes"), "number"],
    ["Running", to("applications", "running", { state: "RUNNING" }), "number"],
    ["Waiting", to("applications", "pending", { state: "ACCEPTED" }), "number"],
    isAdministrator && ["Change", actions, "actions"],
  ];
  const whenEmpty = "No sub-clusters yet. Add one with yarn-router subcluster add.";
  return table("Sub-clusters", columns, members, ({ id }) => id, whenEmpty);
}

export const overview = {
  title: "Overview",
  load: () => get("placements"),
  view(placements, status) {
    const ids = status.members.map((member) => member.id);
    const whose = status.sees_all ? "Applications placed" : "Your applications placed";
    const note = detail(`${whose} by all routers, per ${placements.bucket_ms / 1000} s`);
    return [
      heading("Overview"),
      totals(status.members),
      card("Sub-clusters", membersTable(status)),
      h("div", { key: "charts", class: "columns" }, [
        card("Load", detail("Memory in use, as this tab has seen it"), loadChart(ids, samples)),
        card("Placements", placements.loading ? empty("Reading the store…") : [note, placementsChart(ids, placements)]),
      ]),
    ];
  },
};
