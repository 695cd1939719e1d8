// A staged rollout's progress, and ending it as `waypost rollout --promote` and `--abort` do.

import { hasStatus, readText } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { CANDIDATES, mayWrite, readUnder, readablePart } from "../lib/grants.js";
import { pick } from "../lib/json.js";
import { badge, button, counted, link, notice } from "../lib/parts.js";

/** @typedef {import("./rollouts.js").Staged} Staged */
/** @typedef {{name: string, place: string, storedVersion: number, base: number, note?: string, value?: string}} Candidate */

/**
 * Reads all the candidates that were staged together. Their values stay text, so that they keep every digit.
 * @param {Staged} staged
 * @returns {Promise<Candidate[]>}
 */
async function readCandidates({ version, sections }) {
  const answer = await readText("snapshot", { prefix: readablePart(CANDIDATES), consistency: undefined });
  const candidates = pick(answer, ["sections", null]).flatMap((text) => {
    const { name: place, version: storedVersion, value: candidate } = JSON.parse(text);
    if ((candidate?.version || storedVersion) !== version) return [];
    const [value] = pick(text, ["value", "value"]);
    return [
      {
        name: place.slice(CANDIDATES.length + 1),
        place,
        storedVersion,
        base: candidate.base,
        note: candidate.note,
        value,
      },
    ];
  });
  if (candidates.length === 0) throw new Error("The rollout has ended already.");
  if (candidates.length < sections)
    throw new Error("Some of the sections that were staged together are gone, or this token cannot read them.");
  return candidates;
}

/**
 * Describes a subscriber's refusal of any of the candidates, if there is one.
 * @param {Candidate[]} candidates
 * @param {number} version
 * @returns {Promise<string | undefined>}
 */
async function findRefusal(candidates, version) {
  // A subscriber acknowledges a deletion as version 0.
  const targets = new Map(candidates.map(({ name, value }) => [`acks/${name}`, value === undefined ? 0 : version]));
  for (const { name, value: ack } of await readUnder("acks", { consistency: undefined })) {
    const slash = name.lastIndexOf("/");
    if (ack.error !== undefined && ack.version === targets.get(name.slice(0, slash)))
      return `${name.slice(slash + 1)} refuses ${name.slice("acks/".length, slash)}: ${ack.error}`;
  }
  return undefined;
}

/** @type {(candidate: Candidate) => string} */
const removal = ({ place, storedVersion }) => JSON.stringify({ op: "delete", name: place, if_version: storedVersion });

/** @type {(candidate: Candidate) => string} */
const promotion = ({ name, base, value }) =>
  value === undefined
    ? JSON.stringify({ op: "delete", name, if_version: base })
    : `{"op":"put","name":${JSON.stringify(name)},"if_version":${base},"value":${value}}`;

/**
 * @param {import("../lib/api.js").Writer} writer
 * @param {string[]} ops
 * @param {string} [note]
 */
async function commit(writer, ops, note) {
  try {
    await writer.send("POST", "txn", {}, `{"note":${JSON.stringify(note ?? null)},"ops":[${ops.join()}]}`);
  } catch (error) {
    if (!hasStatus(error, 412)) throw error;
    const text = "Nothing was changed, because a staged section has been written or the rollout has moved on.";
    throw new Error(`${text} ${/** @type {Error} */ (error).message}`, { cause: error });
  }
}

/**
 * @param {import("./rollouts.js").Rollout} rollout
 * @param {Staged} staged
 * @returns {HTMLElement[]}
 */
function buttons({ name }, staged) {
  const { version, sections, overtaken } = staged;
  const others = sections > 1 ? ` and the ${counted(sections - 1, "section")} staged with it` : "";
  const promote = () => {
    /** @type {string | undefined} The refusal that the user has been shown. */
    let known;
    ask({
      title: `Promote ${name}${others}?`,
      body: [
        h(
          "p",
          {},
          "Every subscriber and every reader gets the staged values now, and the stages that are left are skipped.",
        ),
      ],
      verb: "Promote it",
      async act(writer) {
        const candidates = await readCandidates(staged);
        const refusal = await findRefusal(candidates, version);
        if (refusal && refusal !== known) {
          known = refusal;
          throw new Error(`${refusal}. Nothing was promoted. Confirm again to promote it anyway.`);
        }
        await commit(writer, [...candidates.map(promotion), ...candidates.map(removal)], candidates[0].note);
      },
    });
  };
  const abort = () =>
    ask({
      title: `Abort the rollout of ${name}${others}?`,
      body: [h("p", {}, "Every subscriber returns to the current values.")],
      verb: "Abort it",
      act: async (writer) =>
        commit(writer, (await readCandidates(staged)).map(removal), "rollout aborted: in the dashboard"),
    });
  return overtaken ? [button("Abort", abort)] : [button("Abort", abort), button("Promote", promote)];
}

/**
 * @param {import("./rollouts.js").Rollout} rollout
 * @param {Staged} staged
 * @returns {HTMLElement}
 */
export function stagedCard(rollout, staged) {
  const { stage, stages, subscribers, everyone, overtaken } = staged;
  const steps = stages.map((size, at) => badge(at + 1 < stage ? "good" : at + 1 === stage ? "accent" : "plain", size));
  const admitted = everyone
    ? "Every subscriber is"
    : `${counted(subscribers.length, "subscriber")} ${subscribers.length === 1 ? "is" : "are"}`;
  const progress = `${admitted} let in, and ${rollout.staged_applied.length} applied the staged value. `;
  return h(
    "section",
    { class: "card summary staged" },
    h(
      "div",
      { class: "heading" },
      h("h2", {}, `Stage ${stage} of ${stages.length}`),
      steps,
      h("div", { class: "actions" }, mayWrite(rollout.name) && buttons(rollout, staged)),
    ),
    overtaken
      ? notice("warn", "The section has been written since it was staged, so the rollout can only be aborted.")
      : h("p", {}, progress, link("sections", `${CANDIDATES}/${rollout.name}`, "See the staged value")),
  );
}
