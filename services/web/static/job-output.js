// <job-output job="12"> follows a job's output, as text, and keeps the end of it.

import { call } from "./api.js";
import { pause, visible } from "./live-part.js";

const CHARACTERS_KEPT = 200_000;
const PAUSE_MS = 300;
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

class JobOutput extends HTMLElement {
  #stopper;
  #text = "";
  #source = "";
  #decoders = new Map(); // by source, since a chunk may end inside a character

  connectedCallback() {
    this.#stopper = new AbortController();
    this.#follow(this.#stopper.signal);
  }

  disconnectedCallback() {
    this.#stopper.abort();
  }

  async #follow(signal) {
    const path = `v1/jobs/${this.getAttribute("job")}/output`;
    for (let cursor = ""; !signal.aborted; await visible()) {
      try {
        const response = await call("GET", `${path}?wait=5&cursor=${cursor}`, { signal });
        const page = await response.json();
        if (page.chunks.length) this.#show(page.chunks);
        if (page.complete) return;
        cursor = page.cursor;
        await pause(PAUSE_MS);
      } catch (problem) {
        if (!problem.mayPass) return this.append(signal.aborted ? "" : problem.message);
        await pause(10 * PAUSE_MS);
      }
    }
  }

  #show(chunks) {
    const wasAtEnd = this.scrollHeight - this.scrollTop - this.clientHeight < 20;
    this.#text = (this.#text + chunks.map(this.#textOf, this).join("")).slice(-CHARACTERS_KEPT);
    const lines = this.#text.replace(TERMINAL_CODES, "").split(/\r*\n/);
    this.textContent = lines.map(lastDrawn).join("\n");
    if (wasAtEnd) this.scrollTop = this.scrollHeight;
  }

  #textOf({ task, run, host, data }) {
    const source = `${task === null ? "" : `task ${task}, `}run ${run} on ${host}`;
    const heading = source === this.#source ? "" : `${this.#source && "\n"}── ${source} ──\n`;
    this.#source = source;
    if (!this.#decoders.has(source)) this.#decoders.set(source, new TextDecoder());
    const bytes = Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
    return heading + this.#decoders.get(source).decode(bytes, { stream: true });
  }
}

// A progress bar draws its line again and again.
const lastDrawn = (line) => line.split("\r").findLast(Boolean) ?? "";

customElements.define("job-output", JobOutput);
