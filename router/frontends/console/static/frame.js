// What surrounds every page: navigation, the account, and notices of stale data.

import { signOut, signedIn } from "./api.js";
import { askToSignIn } from "./dialogs.js";
import { h, patch } from "./dom.js";
import { clock } from "./format.js";
import { button, empty, notice } from "./parts.js";
import { reload } from "./place.js";

const [sections, account, notices] = ["sections", "account", "notices"].map((id) => document.getElementById(id));

// The token is never asked for where it would cross the network in the clear.
const signInButton = (more) => window.isSecureContext && button("Sign in", askToSignIn, more);

export const signInPrompt = () =>
  h(
    "section",
    { key: "sign-in", class: "card" },
    empty(
      "This page is for administrators.",
      signInButton({ class: "primary" }) || " To sign in, open the console over HTTPS or on a loopback address.",
    ),
  );

function warnings(status, isCutOff) {
  if (isCutOff) {
    const age = status ? ` What you see is stale: it is from ${clock(status.now_ms)}.` : "";
    return notice(`The router is not answering.${age} Trying again.`, "bad");
  }
  const silent = status?.members.filter((member) => member.is_silent) ?? [];
  return [
    status?.is_store_down &&
      notice("The state store is down or takes no writes. Lists are stale, and nothing can be submitted.", "bad"),
    silent.map(({ id }) => notice(`${id} is not answering. What is shown of it is stale.`)),
    status?.is_drill_on && notice("A drill is under way.", "busy"),
  ];
}

export function drawFrame(titles, current, status, isCutOff) {
  const entry = ([name, title]) => h("a", { href: `#/${name}`, "aria-current": name === current && "page" }, title);
  patch(sections, titles.map(entry));
  const leave = () => signOut().then(() => reload(), () => reload());
  patch(account, [
    status && h("span", { key: "pulse", class: `pulse ${isCutOff ? "off" : ""}` }, isCutOff ? "Stale" : "Live"),
    status?.is_administrator && h("span", { class: "user" }, status.user),
    signedIn() ? button("Sign out", leave) : !status?.is_administrator && signInButton(),
  ]);
  patch(notices, warnings(status, isCutOff));
  document.body.classList.toggle("cut-off", isCutOff);
}
