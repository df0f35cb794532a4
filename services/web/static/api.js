// Makes every request to the API. A session has two halves: a cookie, which scripts cannot read,
// and a proof, which only this origin can read. Neither works without the other.

const PROOF = "tenure-proof";
const STEP = "tenure-step";

let latestStep = 0; // Sent with each request, so that no API answers from an older state.

export class Problem extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  get isTransient() {
    return [0, 429, 502, 503, 504].includes(this.status);
  }
}

export async function call(method, path, { body, signal } = {}) {
  const headers = { [PROOF]: localStorage.getItem(PROOF) ?? "", [STEP]: latestStep };
  if (body) headers["content-type"] = "application/json";
  let response;
  try {
    response = await fetch(path, { method, headers, signal, body: body && JSON.stringify(body) });
  } catch (error) {
    throw signal?.aborted ? error : new Problem("the cluster is not responding.", 0);
  }
  latestStep = Math.max(latestStep, stepOf(response));
  if (response.ok) return response;
  if (response.status === 401 && !path.startsWith("session")) dispatchEvent(new Event("signed-out"));
  const { error } = await response.json().catch(() => ({ error: response.statusText }));
  throw new Problem(error, response.status);
}

export const stepOf = (response) => Number(response.headers.get(STEP));
export const hasSession = () => localStorage.getItem(PROOF) !== null;

export async function signIn(body, path = "session") {
  const { proof } = await (await call("POST", path, { body })).json();
  localStorage.setItem(PROOF, proof);
}

export async function signOut() {
  await call("DELETE", "session");
  localStorage.removeItem(PROOF);
}
