// What surrounds every page: the navigation, the state of the connection, and the theme.

import { read } from "./lib/api.js";
import { Catalog } from "./lib/catalog.js";
import { fill, h } from "./lib/dom.js";
import { followFreshness, freshness } from "./lib/freshness.js";
import { me } from "./lib/grants.js";
import { button, href, link, manualLink, notice, time } from "./lib/parts.js";
import { clusters } from "./pages/clusters.js";
import { events } from "./pages/events.js";
import { group } from "./pages/group.js";
import { rollouts } from "./pages/rollouts.js";
import { services } from "./pages/services.js";
import { tokens } from "./pages/tokens.js";
import { trouble } from "./pages/trouble.js";
import { changedDrafts, followDrafts } from "./sections/drafts.js";
import { sections } from "./sections/page.js";

const PAGES = new Map(Object.entries({ trouble, clusters, services, rollouts, sections, events, group, tokens }));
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
    return PAGES.has(page) ? [page, decodeURIComponent(name)] : ["trouble", ""];
  } catch {
    return [page, ""];
  }
}

/**
 * Says why the page may be out of date, if it may be.
 * @param {{name: string, url: string}[]} members
 * @returns {HTMLElement | false}
 */
function warning(members) {
  const { state, liveAt, reason } = freshness();
  /** @type {(tone: import("./lib/parts.js").Tone, ...text: import("./lib/dom.js").Child[]) => HTMLElement} */
  const say = (tone, ...text) => notice(tone, h("strong", {}, `${capital(state)}.`), h("span", {}, ...text));
  if (state === "stale")
    return say("warn", "This server has no quorum, so what you see may be out of date, and changes will fail.");
  if (state === "slow") return say("warn", "This server is slow to answer, so what you see may be out of date.");
  if (state !== "disconnected") return false;
  const since = liveAt && ["What you see may be as old as ", time(liveAt.toISOString()), ". "];
  // A page may ask only its own server, so the others are links.
  const others = members.filter(({ url }) => /^https?:\/\//.test(url) && url !== location.origin);
  const banner = say("bad", since, "Trying again. ", reason);
  banner.append(...others.map(({ name, url }) => h("a", { href: `${url}/ui${location.hash}` }, `Open ${name}`)));
  return banner;
}

/**
 * @param {(() => void) | null} signOut
 * @param {AbortSignal} signal
 */
export function showShell(signOut, signal) {
  const catalog = new Catalog(signal);
  const pages = [...PAGES.keys()].filter((page) => page !== "tokens" || me.admin);
  const links = pages.map((page) => h("a", { href: href(page) }, capital(page)));
  const state = h("span", { role: "status" });
  const cursor = h("code", { class: "cursor", title: "Cursor" });
  const banner = h("div", { class: "banner" });
  const drafts = h("div", { class: "banner drafts" });
  const main = h("main");
  const tools = [
    cursor,
    state,
    manualLink("README.md", "Manual"),
    button("Theme", switchTheme, "quiet"),
    signOut && button(`Sign out ${me.name}`, signOut, "quiet"),
  ];
  const navigation = h("nav", { "aria-label": "Pages" }, links);
  const top = h("header", { class: "top" }, brand(), navigation, h("div", { class: "actions" }, tools));
  fill(document.body, top, banner, drafts, main);
  catalog.follow(signal, () => (cursor.textContent = catalog.cursor));

  /** @type {{name: string, url: string}[]} */
  let members = [];
  followFreshness(signal, () => {
    main.dataset.state = freshness().state;
    state.className = `state ${main.dataset.state}`;
    state.textContent = capital(main.dataset.state);
    fill(banner, warning(members));
    if (main.dataset.state === "live")
      read("members").then(
        (answer) => (members = answer.members),
        () => {},
      );
  });

  function drawDrafts() {
    const [page, shown] = route();
    const names = changedDrafts().filter((name) => page !== "sections" || name !== shown);
    const toDrafts = names.map((name) => link("sections", name));
    fill(drafts, names.length > 0 && notice("accent", h("strong", {}, "Not saved:"), toDrafts));
  }
  followDrafts(signal, drawDrafts);

  let shown = "";
  let onPage = new AbortController();
  let onName = new AbortController();
  /** @type {import("./pages/views.js").Show | undefined} */
  let show;
  function navigate() {
    const [page, name] = route();
    onName.abort();
    onName = new AbortController();
    if (page !== shown) {
      onPage.abort();
      shown = page;
      onPage = new AbortController();
      show = PAGES.get(page)?.(main, catalog, AbortSignal.any([signal, onPage.signal]));
    }
    for (const link of links) link.ariaCurrent = link.hash === href(page) ? "page" : null;
    document.title = [name, capital(page), "Waypost"].filter(Boolean).join(" · ");
    drawDrafts();
    show?.(name, AbortSignal.any([signal, onName.signal]));
  }
  addEventListener("hashchange", navigate, { signal });
  navigate();

  const press = (/** @type {KeyboardEvent} */ event) => {
    const isTyping = event.target instanceof HTMLInputElement || event.target instanceof HTMLTextAreaElement;
    if (event.key !== "/" || isTyping || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    /** @type {HTMLElement | null} */ (main.querySelector("input[type=search]"))?.focus();
  };
  addEventListener("keydown", press, { signal });
}
