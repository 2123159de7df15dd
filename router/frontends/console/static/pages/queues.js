import { get } from "../api.js";
import { h } from "../dom.js";
import { count, memory, percent, sum } from "../format.js";
import { badge, detail, filters, gauge, heading, link, notice, pager, table, textFilter } from "../parts.js";
import { address } from "../place.js";

function share(queue, id, absent) {
  const part = queue.parts.find(({ member }) => member === id);
  if (!part) return detail(absent.includes(id) ? "Unknown" : "Not there");
  return [
    gauge(part.used, percent(part.used)),
    detail(`${percent(part.guaranteed)} guaranteed, ${percent(part.most)} at most`),
    part.state !== "RUNNING" && badge(part.state),
    part.is_stale && badge("stale"),
  ];
}

export const queues = {
  title: "Queues",
  restMs: 3000,
  load: ({ query }) => get("queues", query),
  view(data, status) {
    const absent = data.missing.filter((id) => !data.stale.includes(id));
    const columns = [
      ["Queue", ({ path }) => link(address("applications", { queue: path }), path), "tight"],
      ["Running", ({ parts }) => count(sum(parts, "running")), "number"],
      ["Waiting", ({ parts }) => count(sum(parts, "pending")), "number"],
      ["Memory", ({ parts }) => memory(sum(parts, "used_memory_mb")), "number"],
      ...status.members.map(({ id }) => [id, (queue) => share(queue, id, absent), "tight"]),
    ];
    return [
      heading("Queues", detail("A bar shows how much of its guarantee on that sub-cluster a queue is using.")),
      data.stale.length > 0 && notice(`The last known figures stand in for ${data.stale.join(", ")}.`),
      absent.length > 0 && notice(`The queues of ${absent.join(", ")} are missing from this list.`),
      data.problems.map((problem) => notice(problem, "bad")),
      filters(textFilter("search", "Search", "Queue path")),
      h("section", { class: "card" }, [
        table("Queues", columns, data.queues, ({ path }) => path, "No queue matches."),
        pager(data.paging),
      ]),
    ];
  },
};
