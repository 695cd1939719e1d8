// Every section's name and version, in the order of a tree.

/** No name has this character, and in the place of a slash it sorts `a/b` before `a-b`. */
const SLASH = "\0";
/** With more new or deleted names than this, sorting afresh is quicker than moving each into place. */
const MOVES = 200;

/** @type {(name: string) => string} */
const keyOf = (name) => name.replaceAll("/", SLASH);

export class Names {
  /** @type {Map<string, {name: string, version: number}>} By key. Turning each key back would slow a search. */
  #entries = new Map();
  /** @type {string[] | null} */
  #sorted = null;
  #moves = 0;
  /** Rises whenever a name comes or goes. */
  shape = 0;

  get size() {
    return this.#entries.size;
  }

  /** @type {(name: string) => number} */
  version = (name) => this.#entries.get(keyOf(name))?.version ?? 0;

  /** @type {(key: string) => string} */
  #nameOf = (key) => this.#entries.get(key)?.name ?? "";

  /**
   * @param {string} name
   * @param {number} version 0 deletes it.
   */
  set(name, version) {
    const key = keyOf(name);
    const existed = this.#entries.has(key);
    if (version) this.#entries.set(key, { name, version });
    else this.#entries.delete(key);
    if (existed === version > 0) return;
    this.shape++;
    if (++this.#moves > MOVES) this.#sorted = null;
    this.#sorted?.splice(this.#firstFrom(key), Number(existed), ...(existed ? [] : [key]));
  }

  /** @returns {string[]} */
  #keys() {
    this.#moves = 0;
    return (this.#sorted ??= [...this.#entries.keys()].sort());
  }

  /**
   * @param {string} key
   * @returns {number}
   */
  #firstFrom(key) {
    const keys = this.#sorted ?? [];
    let [low, high] = [0, keys.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (keys[middle] < key) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  /**
   * The segments that follow `parent`, each with the number of sections below it.
   * @param {string} parent `""` is the root.
   * @returns {{segment: string, below: number}[]}
   */
  children(parent) {
    const [keys, start] = [this.#keys(), parent ? keyOf(parent) + SLASH : ""];
    const children = [];
    for (let at = this.#firstFrom(start); keys[at]?.startsWith(start);) {
      const slash = keys[at].indexOf(SLASH, start.length);
      const key = slash < 0 ? keys[at++] : keys[at].slice(0, slash);
      const end = keys[at]?.startsWith(key + SLASH) ? this.#firstFrom(`${key}\x01`) : at;
      children.push({ segment: key.slice(start.length), below: end - at });
      at = end;
    }
    return children;
  }

  /**
   * The names that have every word of `text`, in any letter case.
   * @param {string} text
   * @returns {string[]}
   */
  search(text) {
    const words = keyOf(text)
      .split(/\s+/)
      .map((word) => new RegExp(word.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&"), "i"));
    return this.#keys()
      .filter((key) => words.every((word) => word.test(key)))
      .map(this.#nameOf);
  }
}
