// The timeline's axis. A thread may work for seconds and wait for days, so each long pause is cut down to a narrow gap.

const GAP_PIXELS = 52, ALL_GAPS_SHARE = 0.35, END_PIXELS = 16, TICK_PIXELS = 70;

/** The stretches of time, in order, during which some attempt ran. Two runs never share one. */
function busyStretches(attempts) {
  const stretches = [];
  for (const { start, end, status, record } of attempts) {
    let last = stretches.at(-1);
    if (!last || start > last.end) stretches.push((last = { start, end, run: record.run_id }));
    last.end = Math.max(last.end, end);
    last.isBroken ||= status === "broken";
  }
  return stretches;
}

/** Join the stretches of a run that only a short pause divides. */
function joinShortPauses(stretches) {
  const longest = Math.max(1, sum(stretches.map(({ start, end }) => end - start)) / 2), joined = [];
  for (const stretch of stretches) {
    const last = joined.at(-1), isSameRun = last && (last.run === stretch.run || stretch.run === null);
    if (isSameRun && !last.isBroken && stretch.start - last.end <= longest) Object.assign(last, { end: stretch.end, isBroken: stretch.isBroken });
    else joined.push({ ...stretch });
  }
  return joined;
}

class Axis {
  /** `attempts` are in the order of their starts. `seconds` is the time that is drawn to scale. */
  constructor(attempts, pixels) {
    const stretches = (this.stretches = joinShortPauses(busyStretches(attempts))), count = stretches.length - 1;
    this.gapWidth = Math.min(GAP_PIXELS, (pixels * ALL_GAPS_SHARE) / Math.max(count, 1));
    this.seconds = sum(stretches.map(({ start, end }) => end - start));
    this.perSecond = (pixels - END_PIXELS - count * this.gapWidth) / Math.max(this.seconds, 0.001);
    let worked = 0;
    stretches.forEach((stretch, index) => {
      Object.assign(stretch, { worked, left: worked * this.perSecond + index * this.gapWidth });
      worked += stretch.end - stretch.start;
    });
  }

  x(time) {
    let low = 0, high = this.stretches.length - 1;
    while (low < high) {
      const middle = (low + high + 1) >> 1;
      if (this.stretches[middle].start <= time) low = middle;
      else high = middle - 1;
    }
    const { start, end, left } = this.stretches[low];
    return left + (clamp(time, start, end) - start) * this.perSecond;
  }

  /** Each with its `left` edge, the `seconds` that it stands for, and whether a turn broke off before it. */
  get gaps() {
    return this.stretches.slice(1).map(({ left, start }, index) => {
      const { end, isBroken } = this.stretches[index];
      return { left: left - this.gapWidth, seconds: start - end, until: start, isBroken };
    });
  }

  /** Round amounts of the time that is drawn to scale, each with its `x`. */
  get ticks() {
    const least = TICK_PIXELS / this.perSecond, unit = 10 ** Math.floor(Math.log10(least)), ticks = [];
    const step = [1, 2, 5, 10].map((factor) => factor * unit).find((size) => size >= least);
    for (let count = 0; count * step <= this.seconds && count < 100; count++) {
      const seconds = count * step, { left, worked } = this.stretches.findLast((stretch) => stretch.worked < seconds) ?? this.stretches[0];
      ticks.push({ seconds, x: left + (seconds - worked) * this.perSecond });
    }
    return ticks;
  }
}
