import { get } from "../api.js";
import { h } from "../dom.js";
import { duration, moment, sentenceCase } from "../format.js";
import { badge, choiceFilter, detail, empty, filters, heading, link, memberFilter } from "../parts.js";
import { notice, outsideLink, pager, table, textFilter } from "../parts.js";

const STATES = "unfinished NEW NEW_SAVING SUBMITTED ACCEPTED RUNNING FINISHED FAILED KILLED UNKNOWN".split(" ");
const STALE_AFTER_MS = 15_000;

/** A master that gives up in good order leaves its application FINISHED, so the final status says more. */
export const stateBadge = ({ state, final_status: status }) =>
  badge(state === "FINISHED" && status !== "UNDEFINED" ? status : state);

export const elapsed = ({ state, start_ms: start, finish_ms: finish }, nowMs) =>
  state === "UNKNOWN" ? "–" : duration((finish || nowMs) - start);

function links({ id, home_page: homePage }) {
  const found = (what) => new URL(`go/${id}/${what}`, location.href).href;
  return [outsideLink(homePage, "RM"), outsideLink(found("master"), "Master"), outsideLink(found("logs"), "Logs")];
}

function list({ applications, paging }, status) {
  const isSilent = (id) => status.members.some((member) => member.id === id && member.is_silent);
  const columns = [
    ["Application", ({ id, name }) => [link(`#/applications/${id}`, name || "(no name)"), detail(id)], "subject"],
    ["State", (each) => [stateBadge(each), !each.finish_ms && isSilent(each.member) && badge("stale")], "tight"],
    ["Sub-cluster", (each) => each.member, "tight"],
    ["User", (each) => each.user],
    ["Queue", (each) => each.queue],
    ["Started", (each) => moment(each.start_ms), "number"],
    ["Elapsed", (each) => elapsed(each, status.now_ms), "number"],
    ["Links", links, "actions"],
  ];
  return [table("Applications", columns, applications, ({ id }) => id, "No application matches."), pager(paging)];
}

export const applications = {
  title: "Applications",
  load: ({ query }) => get("applications", query),
  view: (data, status) => [
    heading("Applications", !status.sees_all && detail("Only your own are listed.")),
    status.now_ms - data.as_of_ms > STALE_AFTER_MS &&
      notice(`This list is stale: it is from ${moment(data.as_of_ms)}.`),
    filters(
      textFilter("search", "Search", "Id, name, user, type or tag"),
      choiceFilter("state", "State", STATES, sentenceCase),
      memberFilter(status),
      textFilter("user", "User"),
      textFilter("queue", "Queue"),
    ),
    h("section", { class: "card" }, data.loading ? empty("Reading the store…") : list(data, status)),
  ],
};
