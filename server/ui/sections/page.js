// The tree of sections, beside the one that is chosen.

import { fill, h } from "../lib/dom.js";
import { button, counted, empty, href } from "../lib/parts.js";
import { showSection } from "./section.js";
import { Tree } from "./tree.js";

/** @type {import("../pages/views.js").Page} */
export const sections = (root, catalog, pageSignal) => {
  const tree = new Tree(catalog, pageSignal);
  /** @type {HTMLInputElement} */
  const search = h("input", {
    type: "search",
    placeholder: "Search names",
    "aria-label": "Search names",
    input: () => tree.search(search.value),
    keydown(/** @type {KeyboardEvent} */ event) {
      if (event.key !== "ArrowDown" && event.key !== "Enter") return;
      event.preventDefault();
      tree.element.focus();
      tree.element.dispatchEvent(new KeyboardEvent("keydown", { key: "Home" }));
      if (event.key === "Enter") tree.element.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
    },
  });
  const create = () => {
    const name = prompt("The name of the new section, such as config/limits");
    if (name) location.hash = href("sections", name);
  };
  const [total, body] = [h("footer"), h("div", { class: "body" })];
  fill(
    root,
    h("aside", { class: "wide" }, h("div", { class: "tools" }, search, button("New", create)), tree.element, total),
    body,
  );
  catalog.follow(pageSignal, () => fill(total, catalog.cursor ? counted(catalog.names.size, "section") : "Loading…"));

  return (name, signal) => {
    // A link may lead here before the names have come.
    const revealed = new AbortController();
    catalog.follow(AbortSignal.any([signal, revealed.signal]), () => {
      tree.select(name);
      if (catalog.cursor) revealed.abort();
    });
    if (name) return showSection(body, catalog, name, signal);
    fill(
      body,
      empty("Choose a section", "Press ", h("kbd", {}, "/"), " to search, and use the arrow keys in the tree."),
    );
  };
};
