import { get } from "../api.js";
import { h } from "../dom.js";
import { count, memory, sentenceCase } from "../format.js";
import { badge, choiceFilter, detail, filters, gauge, heading, memberFilter, notice } from "../parts.js";
import { outsideLink, pager, table, textFilter } from "../parts.js";

const STATES = ["RUNNING", "NEW", "UNHEALTHY", "DECOMMISSIONING", "DECOMMISSIONED", "LOST", "REBOOTED", "SHUTDOWN"];
const memoryGauge = (used, all) => gauge(used / all, `${memory(used)} of ${memory(all)}`);
const COLUMNS = [
  ["Node", (node) => outsideLink(node.page, node.name) || node.name, "tight"],
  ["Sub-cluster", (node) => node.member, "tight"],
  ["State", (node) => [badge(node.state), detail(node.health_report)]],
  ["Rack", (node) => node.rack, "tight"],
  ["Labels", (node) => node.labels.join(", ") || "–"],
  ["Memory", (node) => memoryGauge(node.used_memory_mb, node.memory_mb)],
  ["Vcores", (node) => `${node.used_vcores} of ${node.vcores}`, "number"],
  ["Containers", (node) => count(node.containers), "number"],
];
const keyOf = (node) => `${node.member} ${node.name}`;

export const nodes = {
  title: "Nodes",
  // Listing its nodes is dear for a large RM.
  restMs: 9000,
  load: ({ query }) => get("nodes", query),
  view: (data, status) => [
    heading("Nodes"),
    data.missing.length > 0 && notice(`The nodes of ${data.missing.join(", ")} are missing from this list.`),
    data.problems.map((problem) => notice(problem, "bad")),
    filters(
      textFilter("search", "Search", "Host"),
      choiceFilter("state", "State", STATES, sentenceCase),
      memberFilter(status),
    ),
    h("section", { class: "card" }, table("Nodes", COLUMNS, data.nodes, keyOf, "No node matches."), pager(data.paging)),
  ],
};
