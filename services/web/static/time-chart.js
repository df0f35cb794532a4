// <time-chart figure="{...}"> draws a `Chart` from charts.py. Plotly is loaded on first use.

import { localIso } from "./times.js";

let library;

function plotly() {
  return (library ??= new Promise((resolve, reject) => {
    const script = document.createElement("script");
    script.src = new URL("plotly.min.js", import.meta.url);
    script.onload = () => resolve(window.Plotly);
    script.onerror = (error) => {
      library = undefined;
      reject(error);
    };
    document.head.append(script);
  }));
}

// Plotly interprets some HTML tags in any text, so they are escaped.
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");

class TimeChart extends HTMLElement {
  static observedAttributes = ["figure"];
  #canvas = document.createElement("div");

  connectedCallback() {
    this.append(this.#canvas);
    this.draw();
  }

  disconnectedCallback() {
    window.Plotly?.purge(this.#canvas);
  }

  attributeChangedCallback() {
    if (this.#canvas.isConnected) this.draw();
  }

  async draw() {
    const Plotly = await plotly();
    if (!this.isConnected) return;
    const { times, lines, ...format } = JSON.parse(this.getAttribute("figure"));
    const style = getComputedStyle(this);
    const colour = (name) => style.getPropertyValue(`--${name}`).trim();
    const x = times.map(localIso);
    const traces = lines.flatMap((line) => tracesOf(line, x, colour));
    const options = { displayModeBar: false, responsive: true };
    await Plotly.react(this.#canvas, traces, layout(format, colour, style.fontFamily), options);
  }
}

function tracesOf({ name, values, colour: own, dash, filled }, x, colour) {
  const both = { name: asText(name), legendgroup: name, x };
  const line = { ...both, y: values, mode: "lines", line: { color: colour(own), dash, width: 1.8 } };
  if (!filled) return [line];
  // Plotly would shade across a gap in the line, as if its values were known.
  const y = values.map((value) => value ?? 0);
  const fill = { fill: "tozeroy", fillcolor: `${colour(own)}30` };
  return [{ ...both, ...fill, y, mode: "none", showlegend: false, hoverinfo: "skip" }, line];
}

function layout({ is_percent: isPercent, decimals }, colour, family) {
  const axis = { gridcolor: colour("line"), zeroline: false, fixedrange: true, automargin: true };
  const [tickformat, hoverformat] = isPercent ? [".0%", ".1%"] : [",", `,.${decimals}f`];
  const range = isPercent ? { range: [0, 1.04] } : { rangemode: "tozero" };
  return {
    font: { family, size: 12, color: colour("soft") },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    margin: { l: 0, r: 8, t: 8, b: 0 },
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
    hovermode: "x unified",
    hoverlabel: { bgcolor: colour("card"), font: { color: colour("ink") } },
    xaxis: { ...axis, type: "date", showgrid: false, nticks: 8, ticklabelstandoff: 4 },
    yaxis: { ...axis, ...range, tickformat, hoverformat, nticks: 6, ticklabelstandoff: 6 },
    uirevision: "kept",
  };
}

customElements.define("time-chart", TimeChart);

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const chart of document.querySelectorAll("time-chart")) chart.draw();
});
