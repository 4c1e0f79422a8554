// The Dispatches view, and the heat marks beside slow sites.

import * as vscode from "vscode";
import { Server } from "./server";

type Measure = "time" | "flops" | "bytes";

interface Site {
  line: number;
  name: string;
  figures: Record<Measure, number | null>;
  texts: Record<Measure, string | null>;
  detail: string | null;
}

const MEASURES: Record<string, Measure> = { Time: "time", FLOPs: "flops", Bytes: "bytes" };
// Each level starts at this share of the slowest site's time.
const HEAT = [
  { from: 0.6, colour: "#e5484d" },
  { from: 0.25, colour: "#f5932f" },
  { from: 0.08, colour: "#d9c04a" },
];

function heatMark(colour: string): vscode.TextEditorDecorationType {
  const bar = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16"><rect x="5" y="1" width="6" height="14" rx="2" fill="${colour}"/></svg>`;
  return vscode.window.createTextEditorDecorationType({
    gutterIconPath: vscode.Uri.parse(`data:image/svg+xml;base64,${Buffer.from(bar).toString("base64")}`),
    gutterIconSize: "contain",
    overviewRulerColor: colour,
    overviewRulerLane: vscode.OverviewRulerLane.Left,
  });
}

export class DispatchesView implements vscode.TreeDataProvider<Site>, vscode.Disposable {
  document?: vscode.TextDocument;
  private readonly changed = new vscode.EventEmitter<void>();
  readonly onDidChangeTreeData = this.changed.event;
  private readonly view = vscode.window.createTreeView("dispatchlens.dispatches", { treeDataProvider: this });
  private readonly marks = HEAT.map(({ colour }) => heatMark(colour));
  private sites: Site[] = [];
  private chosen?: Measure;
  private requests = 0;

  constructor(private readonly server: Server) {}

  /** Stays with the last file of IR while the focus is on a report or another file. */
  async refresh(): Promise<void> {
    const active = vscode.window.activeTextEditor?.document;
    if (active?.languageId === "mlir") this.document = active;
    if (this.document?.isClosed) this.document = undefined;
    const request = ++this.requests;
    const client = this.server.client;
    const uri = this.document?.uri.toString();
    const sites =
      uri && client?.isRunning() ? await client.sendRequest<Site[]>("dispatchlens/sites", { uri }).catch(() => []) : [];
    if (request !== this.requests) return;
    this.sites = sites;
    this.changed.fire();
    this.paint();
  }

  async rankBy(): Promise<void> {
    const label = await vscode.window.showQuickPick(Object.keys(MEASURES), { title: "Rank dispatches by" });
    if (label) this.chosen = MEASURES[label];
    this.changed.fire();
  }

  getChildren(): Site[] {
    const measure = this.measure;
    this.view.description = this.sites.length
      ? `by ${Object.keys(MEASURES).find((label) => MEASURES[label] === measure)}`
      : "";
    return [...this.sites].sort((a, b) => (b.figures[measure] ?? -1) - (a.figures[measure] ?? -1));
  }

  getTreeItem(site: Site): vscode.TreeItem {
    const selection = new vscode.Range(site.line, 0, site.line, 0);
    return {
      label: site.texts[this.measure] ?? "not timed",
      description: site.name.replace(/^.*?dispatch_\d+_/, ""),
      tooltip:
        `${site.name}, line ${site.line + 1}\n${site.texts.flops} · ${site.texts.bytes}\n${site.detail ?? ""}`.trim(),
      command: { command: "vscode.open", title: "Go to the line", arguments: [this.document?.uri, { selection }] },
    };
  }

  dispose(): void {
    [this.view, ...this.marks].forEach((each) => each.dispose());
  }

  private get measure(): Measure {
    return this.chosen ?? (this.sites.some((site) => site.figures.time) ? "time" : "flops");
  }

  private paint(): void {
    const isWanted = vscode.workspace.getConfiguration("dispatchlens").get("heatMarks", true);
    const slowest = this.sites.reduce((most, site) => Math.max(most, site.figures.time ?? 0), 0);
    const levelOf = (site: Site) => HEAT.findIndex(({ from }) => (site.figures.time ?? 0) / slowest >= from);
    for (const editor of vscode.window.visibleTextEditors.filter((each) => each.document === this.document)) {
      this.marks.forEach((mark, level) => {
        const sites = isWanted ? this.sites.filter((site) => levelOf(site) === level) : [];
        editor.setDecorations(
          mark,
          sites.map(({ line }) => new vscode.Range(line, 0, line, 0)),
        );
      });
    }
  }
}
