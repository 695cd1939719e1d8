// The tree of sections, beside the one that is chosen.

import { ask } from "../lib/dialog.js";
import { fill, h } from "../lib/dom.js";
import { mayWrite, me } from "../lib/grants.js";
import { button, counted, empty, href } from "../lib/parts.js";
import { Search } from "./search.js";
import { showSection } from "./section.js";
import { Tree } from "./tree.js";

function askForName() {
  const name = h("input", { required: true, placeholder: "config/limits" });
  const act = () => {
    if (!mayWrite(name.value.trim())) throw new Error(`This token may write only under ${me.write.join(", ")}.`);
    location.hash = href("sections", name.value.trim());
  };
  ask({ title: "A new section", body: [h("label", {}, "Name", name)], verb: "Continue", act });
}

const none = () =>
  empty(
    "No sections yet",
    "A section is a JSON value with a name.",
    [`waypost put example/limits '{"burst": 20}'`],
    "tutorial.md",
  );

const hint = () =>
  h(
    "div",
    { class: "empty" },
    h("h2", {}, "Choose a section"),
    h("p", {}, "Press ", h("kbd", {}, "/"), " to search, and use the arrow keys in the tree."),
  );

/** @type {import("../pages/views.js").Page} */
export const sections = (root, catalog, pageSignal) => {
  catalog.keepNames();
  const tree = new Tree(catalog, pageSignal);
  const search = new Search(catalog, pageSignal);
  /** @type {HTMLInputElement} */
  const input = h("input", {
    type: "search",
    placeholder: "Search names",
    "aria-label": "Search names",
    input() {
      search.find(input.value);
      tree.element.hidden = !search.element.hidden;
    },
    async keydown(/** @type {KeyboardEvent} */ event) {
      if (event.key === "ArrowDown") {
        event.preventDefault();
        (tree.element.hidden ? search.element.querySelector("a") : tree.element)?.focus();
      } else if (event.key === "Enter") {
        const best = await search.best();
        if (best) location.hash = href("sections", best);
      }
    },
  });
  const total = h("footer");
  const body = h("div", { class: "body" });
  const tools = h("div", { class: "tools" }, input, (me.admin || me.write.length > 0) && button("New", askForName));
  fill(root, h("aside", { class: "wide" }, tools, tree.element, search.element, total), body);
  catalog.follow(pageSignal, () => fill(total, catalog.hasNames ? counted(catalog.names.size, "section") : "Loading…"));

  return (name, signal) => {
    search.select(name);
    // A link may lead here before the names have come.
    const revealed = new AbortController();
    catalog.follow(AbortSignal.any([signal, revealed.signal]), () => {
      tree.select(name);
      if (catalog.hasNames) revealed.abort();
    });
    if (name) return showSection(body, catalog, name, signal);
    /** @type {boolean | undefined} */
    let wasEmpty;
    catalog.follow(signal, () => {
      const isEmpty = catalog.hasNames && catalog.names.size === 0;
      if (isEmpty !== wasEmpty) fill(body, isEmpty ? none() : hint());
      wasEmpty = isEmpty;
    });
  };
};
