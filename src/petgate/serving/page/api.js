// Calls to the server. The token lives here alone, and is gone when the page is closed.

let token = null;

export function useToken(given) {
  token = given;
}

export class Problem extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

// XMLHttpRequest, since fetch cannot say how much has been sent.
function call(method, path, body, { signal, sending, receiving } = {}) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(method, path);
    request.responseType = "blob";
    if (token) request.setRequestHeader("Authorization", `Bearer ${encodeToken(token)}`);
    if (sending) request.upload.onprogress = (event) => sending(event.loaded / event.total);
    if (receiving) request.onprogress = (event) => receiving(event.loaded / event.total);
    signal?.addEventListener("abort", () => request.abort());
    request.onabort = () => reject(signal.reason);
    request.onerror = () =>
      reject(new Problem(0, "Check that the server is running, and that the file is still there."));
    request.onload = async () =>
      request.status === 200 ? resolve(request) : reject(await problemOf(request));
    request.send(body);
  });
}

// A header cannot hold every character; no right token has any of these.
const encodeToken = (text) => text.replace(/[^!-~]/g, "?");

async function problemOf(request) {
  const fromPetgate = request.getResponseHeader("Content-Type") === "application/json";
  const detail = fromPetgate ? JSON.parse(await request.response.text()).detail : request.statusText;
  return new Problem(request.status, detail);
}

export async function listModels() {
  return JSON.parse(await (await call("GET", "v1/models")).response.text());
}

export async function sendScan(path, form, watchers) {
  const reply = await call("POST", path, form, watchers);
  const headers = { "Content-Type": reply.getResponseHeader("Content-Type") };
  const parts = await new Response(reply.response, { headers }).formData();
  const halves = async (name) => new Uint16Array(await parts.get(name).arrayBuffer());
  return {
    says: (name) => reply.getResponseHeader(`Petgate-${name}`),
    file: (output) => parts.get(output),
    view: JSON.parse(await parts.get("view").text()),
    before: await halves("before"),
    after: await halves("after"),
  };
}
