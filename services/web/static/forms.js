// Submits forms. A form with `data-page` is a filter: it opens that page, with its fields as the
// query. A form with `data-call` sends its fields to the API, as the query or, with `data-json`, as
// the body. It then shows the text in `data-done`, or else the API's description of the change.

import { call } from "./api.js";

const NOTICE_MS = 6000;
const TYPING_MS = 250;

let noticeTimer, typingTimer;

export function notify(text, isProblem = false) {
  const notice = document.getElementById("notice");
  notice.textContent = text;
  notice.classList.toggle("problem", isProblem);
  clearTimeout(noticeTimer);
  if (text && !isProblem) noticeTimer = setTimeout(notify, NOTICE_MS, "");
}

function valueOf(field) {
  const { type, value, dataset } = field;
  if (type === "number") return field.valueAsNumber;
  if (type === "datetime-local") return new Date(value).getTime() / 1000;
  if ("list" in dataset) return value.split(/[\s,]+/).filter(Boolean);
  if (dataset.under === undefined) return value;
  const parent = field.form.elements[dataset.under].value;
  return parent ? `${parent}/${value}` : value;
}

function fieldsOf(form) {
  const isSent = (field) =>
    field.name && (field.value || "emptyToo" in field.dataset) && (field.type !== "checkbox" || field.checked);
  return [...form.elements].filter(isSent).map((field) => [field.name, valueOf(field)]);
}

const outcomeOf = ({ changed, text, notes }) =>
  [`${changed ? "Done" : "Already done"}: ${text}.`, ...notes].join(" ");

function addressOf(form) {
  const query = String(new URLSearchParams(fieldsOf(form)));
  return `#${form.dataset.page}${query && "?"}${query}`;
}

async function send(form) {
  const { call: route, json, ask, done, then } = form.dataset;
  if (form.isSending || (ask && !confirm(ask))) return;
  const [method, path] = route.split(" ");
  const fields = fieldsOf(form);
  form.isSending = true;
  try {
    const response = await (json === undefined
      ? call(method, `${path}?${new URLSearchParams(fields)}`)
      : call(method, path, { body: Object.fromEntries(fields) }));
    notify(done ?? outcomeOf(await response.json()));
    form.reset();
    if (then) location.hash = then;
    else document.querySelector("main > live-part")?.refresh();
  } catch (problem) {
    notify(problem.message, true);
  } finally {
    form.isSending = false;
  }
}

addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.dataset.call) send(form);
  if (form.dataset.page) location.hash = addressOf(form);
});

addEventListener("input", ({ target: { form } }) => {
  if (!form || !("atOnce" in form.dataset)) return;
  clearTimeout(typingTimer);
  typingTimer = setTimeout(() => form.isConnected && location.replace(addressOf(form)), TYPING_MS);
});

addEventListener("keydown", (event) => {
  if (event.key === "Escape") notify("");
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

document.getElementById("notice").addEventListener("click", () => notify(""));
