// <live-part src="queue?user=a" every="5"> shows a page of the API's, and keeps it fresh: at
// least every so many seconds and, with `follows`, after each step. With no `every`, it loads once.

import { call, stepOf } from "./api.js";
import { morph } from "./morph.js";
import { writeTimes } from "./times.js";

const LEAST_PAUSE_MS = 1000;
const PAUSE_PER_LOAD = 5; // so that a slow page is asked for less often

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export async function visible() {
  while (document.hidden) {
    await new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));
  }
}

class LivePart extends HTMLElement {
  static observedAttributes = ["src"];
  #stopper;

  connectedCallback() {
    this.refresh();
  }

  disconnectedCallback() {
    this.#stopper?.abort();
  }

  attributeChangedCallback() {
    if (this.#stopper && this.isConnected) this.refresh();
  }

  refresh() {
    this.#stopper?.abort();
    this.#stopper = new AbortController();
    this.#keepFresh(this.#stopper.signal);
  }

  async #keepFresh(signal) {
    for (let isFirst = true; !signal.aborted; ) {
      try {
        const began = performance.now();
        const step = await this.#load(signal);
        this.#tell(isFirst ? "shown" : "updated");
        isFirst = false;
        if (!this.hasAttribute("every")) return;
        await pause(Math.max(LEAST_PAUSE_MS, (performance.now() - began) * PAUSE_PER_LOAD));
        await this.#news(step, signal);
      } catch (problem) {
        if (signal.aborted) return;
        if (!this.hasChildNodes() || !problem.mayPass) this.#complain(problem);
        if (!problem.mayPass) return;
        this.#tell("stale", problem.message);
        await pause(2 * LEAST_PAUSE_MS);
      }
      await visible();
    }
  }

  async #load(signal) {
    const response = await call("GET", `pages/${this.getAttribute("src")}`, { signal });
    const template = document.createElement("template");
    template.innerHTML = await response.text();
    signal.throwIfAborted();
    writeTimes(template.content);
    morph(this, template.content);
    return stepOf(response);
  }

  #news(step, signal) {
    const seconds = this.getAttribute("every");
    if (!this.hasAttribute("follows")) return pause(seconds * 1000);
    return call("GET", `pages/news?after=${step}&wait=${seconds}`, { signal });
  }

  #complain({ message }) {
    const line = Object.assign(document.createElement("p"), { textContent: message });
    line.className = "problem";
    line.role = "alert";
    this.replaceChildren(line);
  }

  #tell(news, detail) {
    this.dispatchEvent(new CustomEvent(news, { detail }));
  }
}

customElements.define("live-part", LivePart);
