// Keeps the view in the address, so that Back undoes one step.

/** Browsers ignore a page that rewrites its address too often, as a drag would. */
const PAUSE_MS = 100;

export class Steps {
  /** @type {string | undefined} */
  #gesture;
  /** The fragment that has yet to replace the current one. @type {string | undefined} */
  #pending;
  #lastWrite = 0;
  #current = location.hash || "#";
  /** How many steps lie before this one. @type {number} */
  #place = history.state ?? 0;

  /** @param {(fragment: string) => void} restore */
  constructor(restore) {
    addEventListener("popstate", () => {
      const [direction, isSame] = [
        Math.sign((history.state ?? 0) - this.#place),
        (location.hash || "#") === this.#current,
      ];
      this.#gesture = this.#pending = undefined;
      [this.#place, this.#current] = [history.state ?? 0, location.hash || "#"];
      restore(location.hash);
      // A gesture that ended where it began has left an entry that undoes nothing.
      if (isSame && direction < 0 && this.#place > 0) history.back();
    });
  }

  /**
   * @param {string} fragment
   * @param {string} [gesture]
   */
  record(fragment, gesture) {
    if (fragment === this.#current) return;
    this.#current = fragment;
    if (gesture && gesture === this.#gesture) {
      this.#pending = fragment;
      if (performance.now() - this.#lastWrite > PAUSE_MS) this.#flush();
      else setTimeout(() => performance.now() - this.#lastWrite >= PAUSE_MS - 1 && this.#flush(), PAUSE_MS);
    } else {
      this.#flush();
      history.pushState(++this.#place, "", fragment);
    }
    this.#gesture = gesture;
  }

  /** The next change is a step of its own, whatever its gesture. */
  end() {
    this.#flush();
    this.#gesture = undefined;
  }

  #flush() {
    if (this.#pending === undefined) return;
    history.replaceState(this.#place, "", this.#pending);
    [this.#pending, this.#lastWrite] = [undefined, performance.now()];
  }
}
