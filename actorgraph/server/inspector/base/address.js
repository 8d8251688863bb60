// The page's address, which names what it shows, so that a link can be shared: #graph=…&thread=…&compare=…

function addressOf(parts) {
  return `#${new URLSearchParams(Object.entries(parts).filter(([, value]) => typeof value === "string"))}`;
}

/** What the address lacks is null. */
function currentAddress() {
  const parts = new URLSearchParams(location.hash.slice(1));
  return { graph: parts.get("graph") || null, thread: parts.get("thread") || null, compare: parts.get("compare") };
}

const goTo = (parts) => (location.hash = addressOf(parts));

const randomWord = () => crypto.getRandomValues(new Uint32Array(1))[0].toString(36).padStart(6, "0").slice(-6);
const newThreadId = () => `${new Date().toISOString().slice(5, 16).replace(/[-:]/g, "").replace("T", "-")}-${randomWord()}`;
