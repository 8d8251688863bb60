// A job that may be asked for much more often than it is worth doing.

const THROTTLE_MS = 1000;

/** After each request, `job` starts at least once more. It never overlaps itself, and rests between two runs. */
class Throttle {
  constructor(job) {
    this.job = job;
  }

  /** With `now`, it skips the rest. */
  request({ now = false } = {}) {
    this.isWanted = true;
    this.isUrgent ||= now;
    if (now) this.wake?.();
    this.running ??= this.run();
  }

  async run() {
    while (this.isWanted) {
      this.isWanted = this.isUrgent = false;
      await this.job();
      if (!this.isUrgent) await new Promise((wake) => setTimeout((this.wake = wake), THROTTLE_MS));
    }
    this.running = null;
  }
}
