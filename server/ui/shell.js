// What surrounds every page: the navigation, the state of the connection, and the theme.

import { read } from "./lib/api.js";
import { Catalog } from "./lib/catalog.js";
import { fill, h } from "./lib/dom.js";
import { button, href, notice, time } from "./lib/parts.js";
import { clusters } from "./pages/clusters.js";
import { group } from "./pages/group.js";
import { rollouts } from "./pages/rollouts.js";
import { services } from "./pages/services.js";
import { sections } from "./sections/page.js";

const PAGES = new Map(Object.entries({ clusters, services, rollouts, sections, group }));
const THEME_KEY = "waypost-theme";

document.documentElement.dataset.theme = localStorage.getItem(THEME_KEY) ?? "";

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem(THEME_KEY, dataset.theme);
}

/** @type {(word: string) => string} */
const capital = (word) => word[0].toUpperCase() + word.slice(1);

/** @type {() => HTMLElement} */
export const brand = () => h("div", { class: "brand" }, h("img", { src: "ui/icon.svg", alt: "" }), "Waypost");

/** @returns {[string, string]} The page and the name in the address. */
function route() {
  const [, page = "", name = ""] = /^#\/(\w+)\/?(.*)$/.exec(location.hash) ?? [];
  try {
    return PAGES.has(page) ? [page, decodeURIComponent(name)] : ["clusters", ""];
  } catch {
    return [page, ""];
  }
}

/**
 * @param {Catalog} catalog
 * @param {{name: string, url: string}[]} members
 * @returns {HTMLElement | false}
 */
function warning({ state, cursor, liveAt, reason }, members) {
  const since = cursor !== "" && ["What you see is from ", time(liveAt.toISOString()), ". "];
  if (state === "stale")
    return notice(
      "warn",
      h("strong", {}, "Stale."),
      h("span", {}, "This server has no quorum, so what you see may be out of date, and changes will fail."),
    );
  // A page may ask only its own server, so the others are links.
  const others = members.filter(({ url }) => /^https?:\/\//.test(url) && url !== location.origin);
  const links = others.map(({ name, url }) => h("a", { href: `${url}/ui${location.hash}` }, `Open ${name}`));
  return (
    state === "disconnected" &&
    notice("bad", h("strong", {}, "Disconnected."), h("span", {}, since, "Trying again. ", reason), links)
  );
}

/**
 * @param {string} user
 * @param {(() => void) | null} signOut
 * @param {AbortSignal} signal
 */
export function showShell(user, signOut, signal) {
  const catalog = new Catalog(signal);
  const links = [...PAGES.keys()].map((page) => h("a", { href: href(page) }, capital(page)));
  const [state, cursor] = [h("span", { role: "status" }), h("code", { class: "cursor", title: "Cursor" })];
  const [banner, main] = [h("div", { class: "banner" }), h("main")];
  const tools = [
    cursor,
    state,
    button("Theme", switchTheme, "quiet"),
    signOut && button(`Sign out ${user}`, signOut, "quiet"),
  ];
  fill(
    document.body,
    h(
      "header",
      { class: "top" },
      brand(),
      h("nav", { "aria-label": "Pages" }, links),
      h("div", { class: "actions" }, tools),
    ),
    banner,
    main,
  );

  /** @type {{name: string, url: string}[]} */
  let members = [];
  catalog.follow(signal, () => {
    cursor.textContent = catalog.cursor;
    if (main.dataset.state === catalog.state) return;
    main.dataset.state = catalog.state;
    state.className = `state ${catalog.state}`;
    state.textContent = capital(catalog.state);
    fill(banner, warning(catalog, members));
    if (catalog.state === "live")
      read("members").then(
        (answer) => (members = answer.members),
        () => {},
      );
  });

  let [shown, onPage, onName] = ["", new AbortController(), new AbortController()];
  /** @type {import("./pages/views.js").Show | undefined} */
  let show;
  function navigate() {
    const [page, name] = route();
    onName.abort();
    onName = new AbortController();
    if (page !== shown) {
      onPage.abort();
      [shown, onPage] = [page, new AbortController()];
      show = PAGES.get(page)?.(main, catalog, AbortSignal.any([signal, onPage.signal]));
    }
    for (const link of links) link.ariaCurrent = link.hash === href(page) ? "page" : null;
    document.title = [name, capital(page), "Waypost"].filter(Boolean).join(" · ");
    show?.(name, AbortSignal.any([signal, onName.signal]));
  }
  addEventListener("hashchange", navigate, { signal });
  navigate();

  const press = (/** @type {KeyboardEvent} */ event) => {
    const isTyping = event.target instanceof HTMLInputElement || event.target instanceof HTMLTextAreaElement;
    if (event.key !== "/" || isTyping || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    main.querySelector("aside")?.querySelector("input")?.focus();
  };
  addEventListener("keydown", press, { signal });
}
