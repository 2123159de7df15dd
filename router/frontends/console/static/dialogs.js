// Signing in, and the changes that an administrator can make.

import { Refusal, post, signIn } from "./api.js";
import { h, patch } from "./dom.js";
import { button, field, notice, select } from "./parts.js";
import { reload } from "./place.js";

const dialog = document.getElementById("dialog");
const NO_ANSWER = "The router did not answer, so this may or may not have taken effect.";
const explain = (error) => notice(error instanceof Refusal ? error.message : NO_ANSWER, "bad");
const reasonField = () => field("Reason", h("input", { name: "reason", required: true, autocomplete: "off" }));

/** `preview` gives what to show of the form's values, and is asked again when one marked data-previewed changes. */
function open({ title, text, fields, action, submit, preview }) {
  const [previewed, problem] = [h("div", { "aria-live": "polite" }), h("div", { role: "alert" })];
  const values = () => Object.fromEntries(new FormData(form));
  let latest = Promise.resolve();
  let isSending = false;

  async function showPreview() {
    const asked = (latest = preview(values()).catch(explain));
    const shown = await asked;
    if (asked === latest) previewed.replaceChildren(h("div", {}, shown));
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (isSending) return;
    isSending = true;
    try {
      await latest; // Nothing is changed before its preview has been shown.
      if (!form.reportValidity()) return;
      await submit(values());
      dialog.close();
      reload();
    } catch (error) {
      patch(problem, explain(error));
      if (preview) showPreview();
    } finally {
      isSending = false;
    }
  }

  const buttons = [button("Cancel", () => dialog.close()), h("button", { class: "primary" }, action)];
  const form = h(
    "form",
    { onsubmit, oninput: (event) => "previewed" in event.target.dataset && showPreview() },
    [h("h2", { id: "dialog-title" }, title), h("p", { class: "detail" }, text), fields, previewed, problem],
    h("div", { class: "buttons" }, buttons),
  );
  dialog.replaceChildren(form);
  dialog.showModal();
  if (preview) showPreview();
}

// A token that was typed in does not stay in the page.
dialog.addEventListener("close", () => dialog.open || dialog.replaceChildren());

function stranding({ rules, queues }, needsForce = true) {
  const names = [...rules.map((name) => `rule ${name}`), ...queues.map((name) => `queue ${name}`)];
  if (!names.length) return notice("No rule or queue would be left without a sub-cluster.", "good");
  const force = field("Do it anyway", h("input", { type: "checkbox", name: "force", required: true }), "check");
  return [notice(`This would leave no sub-cluster for: ${names.join(", ")}.`), needsForce && force];
}

export const askToSignIn = () =>
  open({
    title: "Sign in",
    text: "Changes are recorded under your name. The token is in the file admin-token in the router's state directory.",
    fields: [
      field("Name", h("input", { name: "name", required: true, pattern: ".*\\S.*", autocomplete: "username" })),
      field("Admin token", h("input", { name: "token", type: "password", required: true, autocomplete: "off" })),
    ],
    action: "Sign in",
    submit: ({ name, token }) => signIn(name.trim(), token.trim()),
  });

export const INTENTS = {
  active: ["Uncordon", "It takes new applications again."],
  cordoned: ["Cordon", "It takes no new applications. Those that it has go on."],
  draining: ["Drain", "It takes no new applications, and is meant to empty. Nothing is killed."],
};

export function askToSetIntent(id, intent) {
  const [action, text] = INTENTS[intent];
  open({
    title: `${action} ${id}`,
    text,
    fields: reasonField(),
    action,
    preview: async () => stranding((await post("setIntent", { id, intent, dry_run: true })).stranded),
    submit: ({ reason, force }) => post("setIntent", { id, intent, reason, force: Boolean(force) }),
  });
}

const DRILLS = [
  ["evacuate", "Evacuate: steer new work away"],
  ["blackout", "Blackout: unreachable for probes and canaries"],
  ["rm-failover", "RM failover: to a standby, and back"],
];

export function askToRunDrill(members) {
  const plan = ({ kind, member, seconds, queue }) => ({ kind, sub_cluster: member, seconds: Number(seconds), queue });
  open({
    title: "Run a drill",
    text: "Canary applications measure what users would see. The fault ends by itself.",
    fields: [
      field("Drill", select({ name: "kind", "data-previewed": true }, DRILLS)),
      field("Sub-cluster", select({ name: "member", "data-previewed": true }, members.map(({ id }) => [id, id]))),
      field("Seconds", h("input", { name: "seconds", type: "number", min: 1, max: 3600, required: true, value: 30 })),
      field("Canaries' queue", h("input", { name: "queue", required: true, value: "default" })),
      reasonField(),
    ],
    action: "Run",
    async preview(values) {
      const { stranded } = await post("startDrill", { plan: plan(values), dry_run: true });
      return stranding(stranded, values.kind !== "rm-failover");
    },
    async submit(values) {
      const { reason, force } = values;
      const drill = await post("startDrill", { plan: plan(values), reason, force: Boolean(force) });
      location.hash = `#/drills/${drill.number}`;
    },
  });
}

export const askToAbortDrill = (number) =>
  open({
    title: `Abort drill ${number}`,
    text: "The fault ends at once, and the drill counts as failed.",
    fields: reasonField(),
    action: "Abort",
    submit: ({ reason }) => post("abortDrill", { number, reason }),
  });
