// The order and the descriptions of the rows in the Dispatches view. The server gives their figures.

import type { Measure, Row, Site } from "./protocol";

const GENERATED_PREFIX = /^.*?dispatch_\d+_/; // IREE starts the name of every export with this.
const UNKNOWN_FIGURE = -1; // Ranks below every figure that is known.

/** Returns the rows with the costliest first. */
export function ranked(rows: Row[], measure: Measure): Row[] {
  const rank = (row: Row) => row.figures[measure] ?? UNKNOWN_FIGURE;
  return [...rows].sort((first, second) => rank(second) - rank(first));
}

/** Returns what other runs say of a site, and what tells it from the others: its names, its count and its line. */
export function siteDescription(site: Site): string {
  const count = site.calls !== null && site.calls !== 1 ? `×${site.calls}` : null;
  const onIree = site.texts.ireeTime && `IREE ${site.texts.ireeTime}${count ? " each" : ""}`;
  const names = [site.label, site.name.replace(GENERATED_PREFIX, "")];
  const parts = [onIree, ...site.remarks, ...names, count, `line ${site.line + 1}`];
  return parts.filter((part) => part).join(" · ");
}
