// The marks beside slow sites, in the gutter and on the scroll bar.

import * as vscode from "vscode";
import { LineTime } from "./protocol";

// From hot to cool. Each level starts at this share of the slowest site's time.
const LEVELS = [
  { leastShare: 0.6, colour: "#e5484d" },
  { leastShare: 0.25, colour: "#f5932f" },
  { leastShare: 0.08, colour: "#d9c04a" },
];

export class HeatMarks implements vscode.Disposable {
  private readonly decorations = LEVELS.map((level) => barDecoration(level.colour));

  /** Replaces the marks in an editor by those of the sites that are slow beside the others. */
  paint(editor: vscode.TextEditor, sites: LineTime[]): void {
    const slowest = sites.reduce((longest, site) => Math.max(longest, site.time), 0);
    for (const [level, decoration] of this.decorations.entries()) {
      const sitesOfLevel = sites.filter((site) => levelOf(site, slowest) === level);
      editor.setDecorations(decoration, sitesOfLevel.map(startOfLine));
    }
  }

  dispose(): void {
    for (const decoration of this.decorations) decoration.dispose();
  }
}

export function startOfLine({ line }: { line: number }): vscode.Range {
  return new vscode.Range(line, 0, line, 0);
}

/** Returns an index into `LEVELS`, or -1 for a site that gets no mark. */
function levelOf(site: LineTime, slowest: number): number {
  if (slowest === 0) return -1;
  const share = site.time / slowest;
  return LEVELS.findIndex((level) => share >= level.leastShare);
}

function barDecoration(colour: string): vscode.TextEditorDecorationType {
  const bar = `<rect x="5" y="1" width="6" height="14" rx="2" fill="${colour}"/>`;
  const svg = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16">${bar}</svg>`;
  return vscode.window.createTextEditorDecorationType({
    gutterIconPath: vscode.Uri.parse(`data:image/svg+xml;base64,${Buffer.from(svg).toString("base64")}`),
    gutterIconSize: "contain",
    overviewRulerColor: colour,
    overviewRulerLane: vscode.OverviewRulerLane.Left,
  });
}
