// Signs in, and then shows the dashboard.

import { hasStatus, read, session, setToken, token } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { failure } from "./lib/parts.js";
import { forgetEdits } from "./sections/section.js";
import { brand, showShell } from "./shell.js";

const RETRY_MS = 1000;

/** @param {string} [complaint] */
function askForToken(complaint) {
  setToken(null);
  // A header can hold nothing else, and no token does.
  const secret = h("input", { id: "token", type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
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
    h("button", { class: "primary" }, "Sign in"),
    h("small", {}, "It is kept in this tab alone. Make one with ", h("code", {}, "waypost token create"), "."),
  );
  fill(document.body, form);
  secret.focus();
}

async function enter() {
  let user;
  try {
    user = (await read("whoami")).name;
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
    forgetEdits();
    leave(undefined);
  };
  session.addEventListener("unauthenticated", () => leave("That token no longer works."), { signal: signedIn.signal });
  showShell(user, token() ? signOut : null, signedIn.signal);
}

enter();
