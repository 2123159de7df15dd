import { get } from "../api.js";
import { h } from "../dom.js";
import { count, memory, moment, percent } from "../format.js";
import { badge, card, detail, empty, facts, heading, link, meter, notice, outsideLink, table } from "../parts.js";
import { address } from "../place.js";
import { elapsed, stateBadge } from "./applications.js";

function report(shown, status) {
  const alike = (name) => shown[name] && link(address("applications", { [name]: shown[name] }), shown[name]);
  const progress = h("div", { class: "gauge" }, meter(shown.progress, { warns: false }), percent(shown.progress));
  return facts([
    ["Id", h("code", {}, shown.id)],
    ["Home", alike("member")],
    ["User", alike("user")],
    ["Queue", alike("queue")],
    ["Type", shown.type],
    ["Tags", shown.tags?.join(", ")],
    ["Started", moment(shown.start_ms)],
    shown.finish_ms && ["Finished", moment(shown.finish_ms)],
    ["Elapsed", elapsed(shown, status.now_ms)],
    "progress" in shown && ["Progress", progress],
    shown.containers > 0 && ["Containers", count(shown.containers)],
    shown.containers > 0 && ["Memory", memory(shown.memory_mb)],
    shown.containers > 0 && ["Vcores", count(shown.vcores)],
  ]);
}

function reasons(placement) {
  if (!placement) return empty("The router has no record of it that it can show you.");
  const { rule, policy, policy_version: version, scores, rejected, sub_cluster: home } = placement;
  const outcome = (id) => {
    if (id === home) return h("span", { class: "badge good" }, "Chosen");
    return Object.hasOwn(rejected, id) ? [badge("rejected"), detail(rejected[id])] : badge("candidate");
  };
  const columns = [
    ["Sub-cluster", (id) => id],
    ["Outcome", outcome],
    ["Score", (id) => (Object.hasOwn(scores, id) ? String(Number(scores[id].toPrecision(3))) : "–"), "number"],
  ];
  const members = [...new Set([home, ...Object.keys(scores), ...Object.keys(rejected)])];
  return [
    facts([
      ["Reason", placement.reason],
      ["Rule", rule],
      ["Policy", policy],
      rule && ["Policy version", version ? link(`#/policy/${version}`, version) : "The built-in default"],
    ]),
    rule && table("Sub-clusters considered", columns, members, (id) => id),
  ];
}

function links({ home_page: homePage, master, logs }) {
  const look = { class: "button" };
  // Once the master's container is gone, only the RM's own page knows where each attempt's logs are.
  const toLogs = logs ? outsideLink(logs, "Logs", look) : outsideLink(homePage, "Logs, on the RM's page", look);
  const all = [outsideLink(homePage, "Home RM", look), outsideLink(master, "Master", look), toLogs];
  return h("div", { class: "buttons" }, all);
}

export const application = {
  title: "Application",
  load: ({ id }) => get(`applications/${encodeURIComponent(id)}`),
  view: (shown, status) => [
    heading(shown.name || shown.id, stateBadge(shown), links(shown)),
    shown.stale && notice(shown.stale),
    h("div", { class: "columns" }, [
      card("Report", report(shown, status)),
      card("Why it went there", reasons(shown.placement)),
    ]),
    shown.diagnostics && card("Diagnostics", h("pre", {}, shown.diagnostics)),
  ],
};
