// Tells a crash, after which the server is started again, from a server that keeps crashing.

const MOST_RESTARTS = 4;
const PERIOD_MS = 3 * 60 * 1000;

export class Crashes {
  private recent: number[] = [];

  /** Notes a crash at a time in milliseconds, and returns whether the server is worth starting again. */
  allowsRestart(now: number): boolean {
    this.recent = [...this.recent.filter((time) => now - time < PERIOD_MS), now];
    return this.recent.length <= MOST_RESTARTS;
  }
}
