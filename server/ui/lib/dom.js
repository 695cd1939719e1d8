// Makes elements. A string is only ever a text node or an attribute's value.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[]} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

/**
 * @param {Child[]} children
 * @returns {(Node | string)[]}
 */
function nodes(children) {
  return children.flat().flatMap((child) => {
    if (child === false || child === null || child === undefined) return [];
    return [child instanceof Node ? child : String(child)];
  });
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes A function listens for the event of its name.
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

/** @type {Map<HTMLElement, Child[]>} Redraws that wait for a press to end. */
const postponed = new Map();
/** @type {Node | null} */
let pressed = null;
let releaseTimer = 0;

/** @param {number} ms */
function releaseIn(ms) {
  clearTimeout(releaseTimer);
  releaseTimer = setTimeout(() => {
    pressed = null;
    for (const [parent, children] of postponed) fill(parent, ...children);
  }, ms);
}

addEventListener("pointerdown", ({ target }) => {
  pressed = target instanceof Node ? target : null;
  releaseIn(2000); // The release may never be heard of.
});
addEventListener("pointerup", () => releaseIn(50));

/**
 * A `fill` that the user did not ask for. Between a press and its release it would swallow the click, so it waits.
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
export function redraw(parent, ...children) {
  if (parent.contains(pressed)) postponed.set(parent, children);
  else fill(parent, ...children);
}

/**
 * Replaces what is in `parent`. The keyboard's focus passes to the new element with the same `data-key`, or else to
 * `parent`.
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  postponed.delete(parent);
  const focused =
    parent !== document.activeElement && parent.contains(document.activeElement) ? document.activeElement : null;
  const key = focused?.getAttribute("data-key");
  const fragment = document.createDocumentFragment();
  for (const node of nodes(children)) fragment.append(node);
  parent.replaceChildren(fragment);
  if (!focused) return;
  const heir = (key && parent.querySelector(`[data-key="${CSS.escape(key)}"]`)) || parent;
  if (heir === parent && !parent.hasAttribute("tabindex")) parent.tabIndex = -1;
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/**
 * Runs `work` at once, and then at most every `ms` for as long as calls keep coming.
 * @param {number} ms
 * @param {() => void} work
 * @returns {() => void}
 */
export function paced(ms, work) {
  let [isResting, isOwed] = [false, false];
  return function call() {
    isOwed = isResting;
    if (isResting) return;
    isResting = true;
    setTimeout(() => {
      isResting = false;
      if (isOwed) call();
    }, ms);
    work();
  };
}
