// A dialog that asks before a change is made, and stays open until the outcome is known.

import { Writer } from "./api.js";
import { fill, h } from "./dom.js";
import { failure } from "./parts.js";

/**
 * @typedef {object} Question
 * @property {string} title It names what will change.
 * @property {import("./dom.js").Child[]} body
 * @property {string} verb The text of the button that confirms.
 * @property {(writer: Writer, say: (step: string) => void) => Promise<unknown> | void} act It throws to keep the dialog open.
 */

/** @param {Question} question */
export function ask({ title, body, verb, act }) {
  if (document.querySelector("dialog")) return;
  const writer = new Writer();
  const opener = document.activeElement?.getAttribute("data-key");
  const outcome = h("div", { class: "stack", "aria-live": "polite" });
  const say = (/** @type {string} */ step) => fill(outcome, h("p", { class: "muted" }, step));
  const cancel = h("button", { type: "button", click: () => dialog.close() }, "Cancel");
  // The second click of a double click on the page must not land on a button here.
  const click = (/** @type {MouseEvent} */ event) => {
    if (event.detail < 2 || !(event.target instanceof HTMLButtonElement)) return;
    event.preventDefault();
    event.stopPropagation();
  };
  const buttons = h("div", { class: "row end" }, cancel, h("button", { class: "primary" }, verb));
  const fields = h("fieldset", { class: "stack" }, ...body, outcome, buttons);
  const submit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    if (fields.disabled) return;
    fields.disabled = true;
    say("Waiting for the server…");
    try {
      await act(writer, say);
      dialog.close();
    } catch (error) {
      fields.disabled = false;
      fill(outcome, failure(error));
      if (!dialog.open && dialog.isConnected) dialog.showModal();
      cancel.focus();
      return;
    }
    dismiss();
  };
  const dismiss = () => {
    dialog.remove();
    // The button that opened the dialog may have been redrawn meanwhile.
    const heir = opener && document.querySelector(`[data-key="${CSS.escape(opener)}"]`);
    if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
  };
  const attributes = {
    class: "card",
    "aria-label": title,
    cancel: (/** @type {Event} */ event) => fields.disabled && event.preventDefault(),
    close: () => fields.disabled || dialog.open || dismiss(),
  };
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", attributes, h("form", { class: "stack", submit }, h("h2", {}, title), fields));
  dialog.addEventListener("click", click, { capture: true });
  document.body.append(dialog);
  dialog.showModal();
}
