// Talking to the server. Every URL is relative to the page, so any mount prefix works.

const TOKEN_KEY = `actorgraph token ${location.pathname}`;
const SILENCE_MS = 45_000; // The server sends a comment every 15 seconds.

class Refusal extends Error {
  constructor({ error, message, path }) {
    super(message);
    this.code = error;
    this.path = path;
  }
}

const credentials = {
  token: null,
  asking: null,

  /** A browser may forbid storage, and then the token lasts as long as the page. */
  stored(use) {
    try {
      return use(sessionStorage);
    } catch {
      return null;
    }
  },

  /** Resolves when the user has given a token. All refused requests share one dialog. */
  ask() {
    return (this.asking ??= new Promise((resolve) => {
      const dialog = $("sign-in");
      show($("token-error"), this.token !== null && "The server refused that token.");
      dialog.onclose = () => this.asking && !dialog.open && dialog.showModal();
      dialog.onsubmit = (event) => {
        event.preventDefault();
        this.token = $("token").value.trim();
        this.stored((storage) => storage.setItem(TOKEN_KEY, this.token));
        $("token").value = "";
        this.asking = null;
        dialog.close();
        resolve();
      };
      dialog.showModal();
    }));
  },
};
credentials.token = credentials.stored((storage) => storage.getItem(TOKEN_KEY));

/** A browser resolves dots even when they are percent-encoded, and would ask for something else. */
const isAddressable = (name) => name !== "." && name !== "..";

function segment(name) {
  if (!isAddressable(name)) {
    throw new Refusal({ message: `A browser cannot put the name "${name}" in a URL. Choose another name.` });
  }
  return encodeURIComponent(name);
}

const graphUrl = (graph) => `graphs/${segment(graph)}`;
const threadUrl = (graph, id) => `${graphUrl(graph)}/threads/${segment(id)}`;

/** A GET, or a POST if there is a `body`, which is JSON text. Throws a `Refusal` for any reply but success. */
async function request(url, { body, signal, method = body ? "POST" : "GET" } = {}) {
  for (;;) {
    const { token } = credentials;
    const headers = { ...(token && { Authorization: `Bearer ${token}` }), ...(body && { "Content-Type": "application/json" }) };
    const reply = await fetch(url, { method, headers, body, signal, cache: "no-store" }).catch(() => {
      throw new Refusal({ error: "unreachable" });
    });
    if (reply.ok) return reply;
    if (reply.status !== 401) {
      const said = await reply.json().catch(() => null);
      // A proxy answers for a server that is down.
      const error = [502, 503, 504].includes(reply.status) ? "unreachable" : undefined;
      throw new Refusal({ error, message: `The server answered with status ${reply.status}.`, ...said });
    }
    if (token === credentials.token) await credentials.ask();
  }
}

const getJson = async (url, signal) => parseJson(await (await request(url, { signal })).text());

/** The events of a stream, in batches. `EventSource` is of no use here, as it cannot send a token. */
async function* eventsOf(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  const hangUp = () => reader.cancel().catch(() => {});
  let unfinished = "", restedAt = performance.now();
  try {
    for (;;) {
      const watchdog = setTimeout(hangUp, SILENCE_MS);
      const { value, done } = await reader.read().finally(() => clearTimeout(watchdog));
      if (done) return;
      const lines = value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      yield lines.filter((line) => line.startsWith("data:")).map((line) => parseJson(line.slice(5)));
      // Reads of buffered data never let the page draw. A hidden tab has nothing to draw, and slow timers.
      if (!document.hidden && performance.now() - restedAt > 30) {
        await sleep(0);
        restedAt = performance.now();
      }
    }
  } finally {
    hangUp();
  }
}
