// <live-part src="queue?user=a" every="5"> shows HTML from the API's /pages. It reloads it
// `every` so many seconds and, with `follows`, after each step. Without `every`, it loads once.

import { call, stepOf } from "./api.js";
import { morph } from "./morph.js";
import { writeTimes } from "./times.js";

const MIN_PAUSE_MS = 1000;
const PAUSE_PER_LOAD = 5; // The pause is this many load times, so slow pages reload less often.

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export async function visible() {
  while (document.hidden) {
    await new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));
  }
}

class LivePart extends HTMLElement {
  static observedAttributes = ["src"];
  #controller;

  connectedCallback() {
    this.refresh();
  }

  disconnectedCallback() {
    this.#controller?.abort();
  }

  attributeChangedCallback() {
    if (this.#controller && this.isConnected) this.refresh();
  }

  refresh() {
    this.#controller?.abort();
    this.#controller = new AbortController();
    this.#keepFresh(this.#controller.signal);
  }

  async #keepFresh(signal) {
    for (let isFirst = true; !signal.aborted; ) {
      try {
        const began = performance.now();
        const step = await this.#load(signal);
        this.#emit(isFirst ? "shown" : "updated");
        isFirst = false;
        if (!this.hasAttribute("every")) return;
        await pause(Math.max(MIN_PAUSE_MS, (performance.now() - began) * PAUSE_PER_LOAD));
        await this.#waitForChange(step, signal);
      } catch (problem) {
        if (signal.aborted) return;
        if (!this.hasChildNodes() || !problem.isTransient) this.#showError(problem);
        if (!problem.isTransient) return;
        this.#emit("stale", problem.message);
        await pause(2 * MIN_PAUSE_MS);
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

  #waitForChange(step, signal) {
    const seconds = this.getAttribute("every");
    if (!this.hasAttribute("follows")) return pause(seconds * 1000);
    return call("GET", `pages/next-step?after=${step}&wait=${seconds}`, { signal });
  }

  #showError({ message }) {
    const line = Object.assign(document.createElement("p"), { textContent: message });
    line.className = "problem";
    line.role = "alert";
    this.replaceChildren(line);
  }

  #emit(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }
}

customElements.define("live-part", LivePart);
