// The rows of the Dispatches view: sites, ranked, and in groups if the user wants that.

import type { Grouping, Measure, Site } from "./protocol";

const GENERATED_PREFIX = /^.*?dispatch_\d+_/; // IREE starts the name of every export with this.
const UNKNOWN_FIGURE = -1; // Ranks below every figure that is known.
const UNITS: Record<Measure, { base: number; names: string[] }> = {
  time: { base: 1000, names: ["ns", "µs", "ms", "s"] },
  flops: { base: 1000, names: ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP"] },
  bytes: { base: 1024, names: ["B", "KiB", "MiB", "GiB", "TiB", "PiB"] },
};

export interface Group {
  name: string;
  sites: Site[];
}

export type Row = Site | Group;

export function isGroup(row: Row): row is Group {
  return "sites" in row;
}

/** Returns the rows with the costliest first. */
export function ranked<T extends Row>(rows: T[], measure: Measure): T[] {
  const rank = (row: Row) => figureOf(row, measure) ?? UNKNOWN_FIGURE;
  return [...rows].sort((first, second) => rank(second) - rank(first));
}

/** Returns the groups of each function apart, so that they add up to its call. */
export function grouped(sites: Site[], grouping: Grouping): Group[] {
  const hasSeveralFunctions = new Set(sites.map((site) => site.function)).size > 1;
  const groups = new Map<string, Group>();
  for (const site of sites) {
    const name = hasSeveralFunctions ? `${site.groups[grouping]} in ${site.function}` : site.groups[grouping];
    const group = groups.get(name) ?? { name, sites: [] };
    group.sites.push(site);
    groups.set(name, group);
  }
  return [...groups.values()];
}

/** Returns the figure that a row shows, which is also the one that it is ranked by. */
export function figureText(row: Row, measure: Measure): string {
  const figure = figureOf(row, measure);
  if (figure !== null && (isGroup(row) || row.calls !== 1)) return withUnit(figure, measure);
  const missing = measure === "time" ? "not timed" : "?";
  return (isGroup(row) ? null : row.texts[measure]) ?? missing;
}

/** Returns what other runs say of a site, and what tells it from the others: its names, its count and its line. */
export function siteDescription(site: Site): string {
  const count = site.calls !== null && site.calls !== 1 ? `×${site.calls}` : null;
  const onIree = site.texts.ireeTime && `IREE ${site.texts.ireeTime}${count ? " each" : ""}`;
  const names = [site.label, site.name.replace(GENERATED_PREFIX, "")];
  const parts = [onIree, ...site.remarks, ...names, count, `line ${site.line + 1}`];
  return parts.filter((part) => part).join(" · ");
}

/** A group has no figure unless each of its sites has one. */
function figureOf(row: Row, measure: Measure): number | null {
  if (!isGroup(row)) return row.figures[measure];
  const figures = row.sites.map((site) => site.figures[measure]);
  return figures.includes(null) ? null : figures.reduce((sum: number, figure) => sum + (figure ?? 0), 0);
}

function withUnit(figure: number, measure: Measure): string {
  const { base, names } = UNITS[measure];
  let unit = 0;
  while (figure / base ** unit >= 999.5 && unit < names.length - 1) unit++;
  return `${Number((figure / base ** unit).toPrecision(3))} ${names[unit]}`;
}
