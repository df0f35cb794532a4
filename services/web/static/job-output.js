// <job-output job="12"> follows a job's output, and shows the most recent part as plain text.
// Standard error has a style of its own, and any gaps are listed below the text.

import { call } from "./api.js";
import { pause, visible } from "./live-part.js";

const CHARACTERS_KEPT = 200_000;
const PIECES_KEPT = 5000;
const GAPS_KEPT = 20;
const PAUSE_MS = 300;
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

class JobOutput extends HTMLElement {
  #controller;
  #pieces = []; // { stream, text }. Adjacent pieces of one stream are joined.
  #gaps = new Set();
  #source = "";
  #decoders = new Map(); // By source and stream, since a chunk may end inside a character.

  connectedCallback() {
    this.#controller = new AbortController();
    this.#follow(this.#controller.signal);
  }

  disconnectedCallback() {
    this.#controller.abort();
  }

  async #follow(signal) {
    const path = `v1/jobs/${this.getAttribute("job")}/output`;
    for (let cursor = ""; !signal.aborted; await visible()) {
      try {
        const response = await call("GET", `${path}?wait=5&cursor=${cursor}`, { signal });
        const page = await response.json();
        if (page.chunks.length || page.gaps.length) this.#show(page);
        if (page.complete) return;
        cursor = page.cursor;
        await pause(PAUSE_MS);
      } catch (problem) {
        if (!problem.isTransient) return this.append(signal.aborted ? "" : problem.message);
        await pause(10 * PAUSE_MS);
      }
    }
  }

  #show({ chunks, gaps }) {
    const wasAtEnd = this.scrollHeight - this.scrollTop - this.clientHeight < 20;
    chunks.forEach(this.#addChunk, this);
    for (const gap of gaps) if (this.#gaps.size < GAPS_KEPT) this.#gaps.add(describeGap(gap));
    this.#trim();
    this.replaceChildren(
      ...this.#pieces.map(({ stream, text }) => element("span", stream, drawn(text))),
      ...Array.from(this.#gaps, (words) => element("p", "gap", words)),
    );
    if (wasAtEnd) this.scrollTop = this.scrollHeight;
  }

  #addChunk(chunk) {
    const source = sourceOf(chunk);
    if (source !== this.#source) this.#add("stdout", `${this.#source && "\n"}── ${source} ──\n`);
    this.#source = source;
    const key = `${source} ${chunk.stream}`;
    if (!this.#decoders.has(key)) this.#decoders.set(key, new TextDecoder());
    const bytes = Uint8Array.from(atob(chunk.data), (character) => character.charCodeAt(0));
    this.#add(chunk.stream, this.#decoders.get(key).decode(bytes, { stream: true }));
  }

  #add(stream, text) {
    const last = this.#pieces.at(-1);
    if (last?.stream === stream) last.text += text;
    else this.#pieces.push({ stream, text });
  }

  #trim() {
    let room = CHARACTERS_KEPT;
    const first = this.#pieces.findLastIndex(({ text }) => (room -= text.length) <= 0);
    if (first >= 0) this.#pieces[first].text = this.#pieces[first].text.slice(-room);
    this.#pieces = this.#pieces.slice(Math.max(0, first)).slice(-PIECES_KEPT);
  }
}

const sourceOf = ({ task, run, host }) =>
  [task !== null && `task ${task}`, run !== null && `run ${run} on ${host}`].filter(Boolean).join(", ");

const describeGap = (gap) => `The output of ${sourceOf(gap)} is not whole: ${gap.reason}.`;

const element = (tag, className, textContent) =>
  Object.assign(document.createElement(tag), { className, textContent });

// A progress bar redraws its line after each \r, so only the last version is shown.
const lastDrawn = (line) => line.split("\r").findLast(Boolean) ?? "";
const drawn = (text) => text.replace(TERMINAL_CODES, "").split(/\r*\n/).map(lastDrawn).join("\n");

customElements.define("job-output", JobOutput);
