// Every request to the API. A session is a cookie, which scripts cannot read, and a proof, which
// only this origin can read. Neither is of use without the other.

const PROOF = "tenure-proof";
const STEP = "tenure-step";

let latestStep = 0; // Sent back, it keeps any API from answering as of an earlier one.

export class Problem extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  get mayPass() {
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
    throw signal?.aborted ? error : new Problem("the cluster does not answer.", 0);
  }
  latestStep = Math.max(latestStep, stepOf(response));
  if (response.ok) return response;
  if (response.status === 401 && path !== "session") dispatchEvent(new Event("signed-out"));
  const { error } = await response.json().catch(() => ({ error: response.statusText }));
  throw new Problem(error, response.status);
}

export const stepOf = (response) => Number(response.headers.get(STEP));
export const hasSession = () => localStorage.getItem(PROOF) !== null;

export async function signIn(secret) {
  const { proof } = await (await call("POST", "session", { body: { secret } })).json();
  localStorage.setItem(PROOF, proof);
}

export async function signOut() {
  await call("DELETE", "session");
  localStorage.removeItem(PROOF);
}
