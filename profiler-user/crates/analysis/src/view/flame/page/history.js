// Keeps the view in the address, so that Back undoes one step.

/** Browsers ignore a page that rewrites its address too often, as a drag would. */
const PAUSE_MS = 100;

export class Steps {
  /** @type {string | undefined} */
  #gesture;
  /** The fragment that has yet to replace the current one. @type {string | undefined} */
  #pending;
  #lastWrite = 0;

  /** @param {(fragment: string) => void} restore */
  constructor(restore) {
    addEventListener("popstate", () => {
      this.#gesture = this.#pending = undefined;
      restore(location.hash);
    });
  }

  /**
   * @param {string} fragment
   * @param {string} [gesture]
   */
  record(fragment, gesture) {
    if (fragment === (this.#pending ?? (location.hash || "#"))) return;
    if (gesture && gesture === this.#gesture) {
      this.#pending = fragment;
      if (performance.now() - this.#lastWrite > PAUSE_MS) this.#flush();
      else setTimeout(() => performance.now() - this.#lastWrite >= PAUSE_MS - 1 && this.#flush(), PAUSE_MS);
    } else {
      this.#flush();
      history.pushState(null, "", fragment);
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
    history.replaceState(null, "", this.#pending);
    [this.#pending, this.#lastWrite] = [undefined, performance.now()];
  }
}
