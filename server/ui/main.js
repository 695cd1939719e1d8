// Signs in, and then shows the dashboard.

import { hasStatus, read, session, setToken, token } from "./lib/api.js";
import { ask } from "./lib/dialog.js";
import { fill, h } from "./lib/dom.js";
import { me } from "./lib/grants.js";
import { failure, manualLink } from "./lib/parts.js";
import { changedDrafts, discardDrafts } from "./sections/drafts.js";
import { brand, showShell } from "./shell.js";

const RETRY_MS = 1000;

/** @param {string} [complaint] */
function askForToken(complaint) {
  setToken(null);
  // A header can hold nothing else, and no token does.
  const secret = h("input", { id: "token", type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" });
  const confirm = h("button", { class: "primary" }, "Sign in");
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    if (confirm.disabled) return;
    confirm.disabled = true;
    confirm.textContent = "Signing in…";
    setToken(secret.value.trim());
    enter();
  };
  const form = h(
    "form",
    { class: "card stack sign-in", submit },
    brand(),
    h("label", { for: "token" }, "Token"),
    secret,
    complaint ? failure(complaint) : null,
    confirm,
    h("small", {}, "It is kept in this tab alone. An admin can ", manualLink("security.md#tokens", "make one"), "."),
  );
  fill(document.body, form);
  secret.focus();
}

async function enter() {
  try {
    Object.assign(me, await read("whoami"));
  } catch (error) {
    if (hasStatus(error, 401)) return askForToken(token() ? "This group does not know that token." : undefined);
    fill(
      document.body,
      h("div", { class: "card stack sign-in" }, brand(), failure(error), h("small", {}, "Trying again.")),
    );
    return void setTimeout(enter, RETRY_MS);
  }
  const signedIn = new AbortController();
  const leave = (/** @type {string | undefined} */ complaint) => {
    signedIn.abort();
    askForToken(complaint);
  };
  const signOut = () => {
    discardDrafts();
    leave(undefined);
  };
  const askToSignOut = () => {
    const names = changedDrafts();
    if (names.length === 0) return signOut();
    const body = [h("p", {}, `You have changes to ${names.join(", ")} that are not saved.`)];
    ask({ title: "Sign out?", body, verb: "Discard and sign out", act: signOut });
  };
  const expire = () => {
    const drafts = changedDrafts().length > 0 ? ` Your drafts wait until ${me.name} signs in again in this tab.` : "";
    leave(`That token no longer works.${drafts}`);
  };
  session.addEventListener("unauthenticated", expire, { signal: signedIn.signal });
  showShell(token() ? askToSignOut : null, signedIn.signal);
}

enter();
