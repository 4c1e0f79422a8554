// The Dispatches view: the sites of the current file, ranked by time, FLOPs or bytes.

import * as vscode from "vscode";
import { HeatMarks, startOfLine } from "./heat";
import { Grouping, Measure, Row, Site } from "./protocol";
import { ranked, siteDescription } from "./rows";
import { Server } from "./server";
import { wantsHeatMarks } from "./settings";

const LABELS: Record<Measure, string> = { time: "Time", flops: "FLOPs", bytes: "Bytes" };
const MEASURES: Measure[] = ["time", "flops", "bytes"];
const GROUPINGS: Grouping[] = ["site", "export", "kind", "layer", "source"];

export class DispatchesView implements vscode.TreeDataProvider<Row>, vscode.Disposable {
  /** The file of IR that last had the focus. It stays while the focus is on a report or on another kind of file. */
  document?: vscode.TextDocument;
  private readonly treeChanged = new vscode.EventEmitter<void>();
  readonly onDidChangeTreeData = this.treeChanged.event;

  private readonly view = vscode.window.createTreeView("dispatchlens.dispatches", { treeDataProvider: this });
  private readonly heatMarks = new HeatMarks();
  private rows: Row[] = [];
  private sites: Site[] = [];
  private chosenMeasure?: Measure;
  private grouping: Grouping = "site";
  private refreshing?: vscode.CancellationTokenSource;
  private readonly whenShown = this.view.onDidChangeVisibility(({ visible }) => visible && this.refresh());

  constructor(private readonly server: Server) {}

  /** Asks the server again for what is on the screen, and cancels the refresh before this one. */
  async refresh(): Promise<void> {
    this.followFocus();
    this.refreshing?.cancel();
    this.refreshing = new vscode.CancellationTokenSource();
    await Promise.all([this.refreshHeatMarks(this.refreshing.token), this.refreshRows(this.refreshing.token)]);
  }

  /** Asks the user what to rank the sites by. */
  async chooseMeasure(): Promise<void> {
    const items = MEASURES.map((measure) => ({ label: LABELS[measure], measure }));
    const item = await vscode.window.showQuickPick(items, { title: "Rank dispatches by" });
    if (item) this.chosenMeasure = item.measure;
    this.treeChanged.fire();
  }

  /** Asks the user what to group the sites by. */
  async chooseGrouping(): Promise<void> {
    const items = GROUPINGS.map((grouping) => ({ label: grouping, grouping }));
    const item = await vscode.window.showQuickPick(items, { title: "Group dispatches by" });
    if (item) this.grouping = item.grouping;
    await this.refresh();
  }

  getChildren(parent?: Row): Row[] {
    const measure = this.measure;
    if (parent) return "sites" in parent ? ranked(parent.sites, measure) : [];
    this.view.description = this.sites.length > 0 ? `by ${LABELS[measure]}` : "";
    return ranked(this.rows, measure);
  }

  getTreeItem(row: Row): vscode.TreeItem {
    if (!("sites" in row)) return this.siteItem(row);
    return {
      label: row.headlines[this.measure],
      description: `${row.name} · ${row.sites.length} ${row.sites.length === 1 ? "site" : "sites"}`,
      collapsibleState: vscode.TreeItemCollapsibleState.Collapsed,
    };
  }

  private siteItem(site: Site): vscode.TreeItem {
    const tooltipLines = [`${site.name}, line ${site.line + 1}`, `${site.texts.flops} · ${site.texts.bytes}`];
    if (site.detail) tooltipLines.push(site.detail);
    return {
      label: site.headlines[this.measure],
      description: siteDescription(site),
      tooltip: tooltipLines.join("\n"),
      command: {
        command: "vscode.open",
        title: "Go to the line",
        arguments: [this.document?.uri, { selection: startOfLine(site) }],
      },
    };
  }

  dispose(): void {
    this.whenShown.dispose();
    this.view.dispose();
    this.heatMarks.dispose();
  }

  /** What the sites are ranked by: the user's choice, or else time once something has been timed. */
  private get measure(): Measure {
    if (this.chosenMeasure) return this.chosenMeasure;
    const hasTimings = this.sites.some((site) => site.figures.time);
    return hasTimings ? "time" : "flops";
  }

  private followFocus(): void {
    const focused = vscode.window.activeTextEditor?.document;
    if (focused?.languageId === "mlir") this.document = focused;
    if (this.document?.isClosed) this.document = undefined;
  }

  /** The rows of a large model take megabytes, so a hidden view has none. */
  private async refreshRows(token: vscode.CancellationToken): Promise<void> {
    const document = this.view.visible ? this.document : undefined;
    const rows = document ? await this.server.rowsOf(document, this.grouping, token) : [];
    if (token.isCancellationRequested) return;
    this.rows = rows;
    this.sites = rows.flatMap((row) => ("sites" in row ? row.sites : [row]));
    this.treeChanged.fire();
  }

  private async refreshHeatMarks(token: vscode.CancellationToken): Promise<void> {
    const times = this.document && wantsHeatMarks() ? await this.server.timesOf(this.document, token) : [];
    if (token.isCancellationRequested) return;
    for (const editor of vscode.window.visibleTextEditors) {
      if (editor.document === this.document) this.heatMarks.paint(editor, times);
    }
  }
}
