// The first page: what is in trouble now, worst first.

import { fill, h, redraw } from "../lib/dom.js";
import { followRead } from "../lib/follow.js";
import { followFreshness, freshness } from "../lib/freshness.js";
import { ROWS, andMore, badge, counted, heading, href, manualLink, verdict } from "../lib/parts.js";
import { roving } from "../lib/rows.js";
import { Sieve } from "../lib/sieve.js";
import { allDrains } from "./drains.js";
import { RANKS, clusterFindings, groupFindings, rolloutFindings, serviceFindings, tokenFindings } from "./findings.js";

/** @typedef {import("./findings.js").Finding} Finding */

/** Among findings that are equally bad, this is their order. */
const SOURCES = Object.entries({
  group: groupFindings,
  clusters: clusterFindings,
  services: serviceFindings,
  rollouts: rolloutFindings,
  tokens: tokenFindings,
});
/** @type {Record<string, string | undefined>} The findings with any other tone are not listed. */
const SEVERITIES = { bad: "down", warn: "degraded", accent: "in progress" };

/** @type {(finding: Finding) => string} */
const titleOf = ({ page, name }) => (name ? `${page.replace(/s$/, "")} ${name}` : page);

/** @type {(finding: Finding) => HTMLElement} */
const line = (finding) =>
  h(
    "a",
    { href: href(finding.page, finding.name), "data-key": titleOf(finding) },
    badge(finding.tone, SEVERITIES[finding.tone] ?? ""),
    h("strong", {}, titleOf(finding)),
    h("span", {}, finding.text),
  );

/** @type {import("./views.js").Page} */
export const trouble = (root, catalog, signal) => {
  const content = h("div", { class: "stack" });
  fill(root, h("div", { class: "body" }, content, allDrains(catalog, signal)));
  /** @type {Map<string, Finding[]>} */
  const found = new Map();
  const sieve = new Sieve(draw);

  function draw() {
    const all = SOURCES.flatMap(([page]) => found.get(page) ?? []);
    const troubles = all.filter(({ tone }) => SEVERITIES[tone]);
    const [filter, listed] = sieve.sift(troubles, titleOf, ({ tone }) => RANKS[tone]);
    const [down, degraded] = ["bad", "warn"].map((wanted) => troubles.filter(({ tone }) => tone === wanted).length);
    // "All is well" is said only of data that is whole and current.
    const isCertain = found.size === SOURCES.length && freshness().state === "live";
    const seen = ["services", "clusters"].map((page) => counted(found.get(page)?.length ?? 0, page.slice(0, -1)));
    const calm = isCertain
      ? [
          `Nothing is in trouble, of the ${seen.join(" and ")} that you may see on this server. `,
          manualLink("tutorial.md", "Read the tutorial"),
        ]
      : "It is not known whether anything is in trouble.";
    redraw(
      content,
      heading(
        "Trouble",
        down > 0 && verdict("bad", `${down} down`),
        degraded > 0 && verdict("warn", `${degraded} degraded`),
        down + degraded === 0 && (isCertain ? badge("good", "all is well") : badge("plain", "unknown")),
      ),
      filter,
      troubles.length > 0
        ? sieve.drawn(
            roving(h("nav", { class: "card findings", "aria-label": "Trouble" }, listed.slice(0, ROWS).map(line))),
          )
        : h("p", { class: "card summary calm" }, h("span", {}, calm)),
      andMore(listed.length),
    );
  }

  for (const [page, source] of SOURCES) {
    const show = (/** @type {Finding[]} */ findings) => {
      found.set(page, findings);
      draw();
    };
    const refused = (/** @type {unknown} */ error) =>
      show([
        {
          page,
          name: "",
          tone: "warn",
          brief: "",
          text: `They cannot be checked. ${/** @type {Error} */ (error).message}`,
        },
      ]);
    followRead(catalog, signal, source, async () => show(await source.load()), refused);
  }
  followFreshness(signal, draw);
  return () => {};
};
