// Formats the Unix times in a page in the reader's own time zone.

const TIME = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const ofToday = new Intl.DateTimeFormat(undefined, { ...TIME, second: "2-digit" });
const ofAnyDay = new Intl.DateTimeFormat(undefined, { ...TIME, month: "short", day: "numeric" });

export function writeTimes(root) {
  const today = new Date().toDateString();
  for (const element of root.querySelectorAll("time[data-unix]")) {
    const date = new Date(element.dataset.unix * 1000);
    element.title = localIso(element.dataset.unix).replace("T", " ");
    element.textContent = (date.toDateString() === today ? ofToday : ofAnyDay).format(date);
  }
  for (const input of root.querySelectorAll("input[data-unix]")) {
    input.defaultValue = localIso(input.dataset.unix);
  }
}

export function localIso(unix) {
  const offset = new Date(unix * 1000).getTimezoneOffset() * 60;
  return new Date((unix - offset) * 1000).toISOString().slice(0, 19);
}
