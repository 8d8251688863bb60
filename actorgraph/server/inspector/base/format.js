// Numbers, times and names as text.

const clip = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
const numeral = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${numeral(number)} ${noun}${number === 1 ? "" : "s"}`;
const nodeLabel = ({ path = [], node }) => (node === "__start__" ? "input" : [...path, node].join(" › "));

/** The server's time, in Unix seconds. The browser's own clock may be set differently. */
const clock = {
  offset: 0,

  get now() {
    return Date.now() / 1000 + this.offset;
  },

  set(time) {
    this.offset = time - Date.now() / 1000;
  },
};

function duration(seconds) {
  const units = [[172_800, 86_400, "days"], [7200, 3600, "h"], [120, 60, "min"], [0.9995, 1, "s"], [-Infinity, 0.001, "ms"]];
  const [, size, name] = units.find(([least]) => seconds >= least);
  return `${Number((seconds / size).toPrecision(3))} ${name}`;
}

const DATE_AND_TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** A Unix time in the browser's time zone. */
const moment = (time) => (Math.abs(time) < 8e12 ? DATE_AND_TIME.format(time * 1000) : "a very distant date");

/** Such as "5 min ago" or "in 3 days". */
function fromNow(time) {
  const seconds = Math.abs(time - clock.now), isPast = time <= clock.now;
  if (isPast && seconds < 60) return "just now";
  const [, size, name] = [[172_800, 86_400, "days"], [7200, 3600, "h"], [60, 60, "min"], [0, 1, "s"]].find(([least]) => seconds >= least);
  const span = `${numeral(Math.round(seconds / size))} ${name}`;
  return isPast ? `${span} ago` : `in ${span}`;
}

/** Such as `notes[3].text`. */
function pathText(path) {
  const step = (key, depth) => (/^[A-Za-z_]\w*$/.test(key) ? (depth ? "." : "") + key : `[${jsonText(key, 160)}]`);
  return path.map(step).join("") || "the whole state";
}

/** Such as "a, b and 3 more". */
function listed(names, most = 3) {
  const shown = names.length > most ? [...names.slice(0, most), `${numeral(names.length - most)} more`] : names;
  return new Intl.ListFormat("en-GB").format(shown);
}
