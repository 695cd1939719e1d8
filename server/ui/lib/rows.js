// Lets the keyboard treat a long list as one stop, and move through its rows with the arrow keys.

const CONTROLS = "a, button";

/** @type {(row: Element) => HTMLElement[]} */
const controlsOf = (row) =>
  [row, ...row.querySelectorAll(CONTROLS)]
    .filter((part) => part.matches(CONTROLS))
    .filter((part) => part instanceof HTMLElement);

/**
 * Makes only one row of `list` reachable by Tab. Its children are the rows.
 * @template {HTMLElement} List
 * @param {List} list
 * @returns {List}
 */
export function roving(list) {
  const rows = [...list.children].filter((row) => controlsOf(row).length > 0);
  let active = rows.find((row) => row.ariaCurrent === "page") ?? rows[0];
  for (const row of rows) if (row !== active) for (const control of controlsOf(row)) control.tabIndex = -1;

  list.addEventListener("focusin", ({ target }) => {
    for (const control of controlsOf(active)) control.tabIndex = -1;
    active = rows.find((row) => target instanceof Node && row.contains(target)) ?? active;
    for (const control of controlsOf(active)) control.tabIndex = 0;
  });
  list.addEventListener("keydown", (event) => {
    const at = rows.indexOf(active);
    const next = rows[{ ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: rows.length - 1 }[event.key] ?? -1];
    if (!next || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const column = controlsOf(active).findIndex((control) => control === event.target);
    (controlsOf(next)[column] ?? controlsOf(next)[0]).focus();
  });
  return list;
}
