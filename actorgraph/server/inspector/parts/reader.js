// A long text, in a window of its own.

function openReader(title, text) {
  show($("reader-title"), title);
  show($("reader-text"), text);
  show($("reader-copy"), "Copy");
  $("reader-text").className = proseClass(text);
  // Browsers offer the clipboard only to pages from this machine or over TLS.
  $("reader-copy").hidden = !navigator.clipboard;
  $("reader-copy").onclick = () => navigator.clipboard.writeText(text).then(() => "Copied", () => "Not copied").then((word) => show($("reader-copy"), word));
  $("reader").showModal();
  $("reader-text").scrollTop = 0;
}

/** Indented text is probably code or a table, whose columns must line up. */
const proseClass = (text) => (/^(  |\t)/m.test(text.slice(0, 5000)) ? "prose code" : "prose");
