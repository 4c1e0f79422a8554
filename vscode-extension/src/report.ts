// The report as a webview. The page brings its own content security policy.

import * as vscode from "vscode";
import { followed, LineEdit } from "./lines";
import { showError } from "./notifications";

/** The edits that a file has had since this was made. */
export class EditsSince implements vscode.Disposable {
  readonly edits: LineEdit[] = [];
  onEdit?: () => void;
  private readonly listener = vscode.workspace.onDidChangeTextDocument((event) => this.note(event));

  constructor(readonly source: vscode.Uri) {}

  dispose(): void {
    this.listener.dispose();
  }

  private note({ document, contentChanges }: vscode.TextDocumentChangeEvent): void {
    if (document.uri.toString() !== this.source.toString()) return;
    for (const { range, text } of contentChanges) {
      this.edits.push({
        startLine: range.start.line,
        startCharacter: range.start.character,
        endLine: range.end.line,
        endCharacter: range.end.character,
        lineBreaksAdded: text.split("\n").length - 1,
      });
    }
    this.onEdit?.();
  }
}

/** The files whose latest report was made from settings, inputs or other files that have changed since. */
const withOldReport = new Set<string>();

/** The one panel of a file. */
class ReportPanel {
  static readonly bySource = new Map<string, ReportPanel>();
  private readonly panel: vscode.WebviewPanel;
  private since?: EditsSince;

  static of(source: vscode.Uri): ReportPanel {
    return ReportPanel.bySource.get(source.toString()) ?? new ReportPanel(source);
  }

  private constructor(private readonly source: vscode.Uri) {
    const options = { enableScripts: true, enableFindWidget: true, localResourceRoots: [] };
    this.panel = vscode.window.createWebviewPanel("dispatchlens.report", "", vscode.ViewColumn.Beside, options);
    ReportPanel.bySource.set(source.toString(), this);
    // A page that was hidden is loaded anew, and says so with a message that has no line.
    this.panel.webview.onDidReceiveMessage(({ line }) => (line === undefined ? this.showAge() : this.goTo(line)));
    this.panel.onDidDispose(() => {
      this.since?.dispose();
      ReportPanel.bySource.delete(source.toString());
    });
  }

  show(html: string, since: EditsSince): void {
    this.since?.dispose();
    this.since = since;
    since.onEdit = () => this.showAge();
    this.panel.webview.html = html;
    this.showAge();
    this.panel.reveal();
  }

  showAge(): void {
    const isOld = Boolean(this.since?.edits.length) || withOldReport.has(this.source.toString());
    this.panel.title = `Report${isOld ? " (old)" : ""}: ${this.source.path.split("/").pop()}`;
    void this.panel.webview.postMessage({ isOld });
  }

  private goTo(line: number): void {
    if (!Number.isInteger(line) || line < 1) return;
    const moved = followed(line - 1, this.since?.edits ?? []);
    if (moved === undefined) return showError("that line has been removed since the report was made.");
    goToLine(this.source, moved + 1);
  }
}

/** Shows a page that the server has written. A click on a site in it goes to where that line is now. */
export async function showReport(page: vscode.Uri, since: EditsSince): Promise<void> {
  const html = await vscode.workspace.fs.readFile(page);
  ReportPanel.of(since.source).show(Buffer.from(html).toString(), since);
}

export function showWhetherOld(source: vscode.Uri, isOld: boolean): void {
  if (isOld) {
    withOldReport.add(source.toString());
  } else {
    withOldReport.delete(source.toString());
  }
  ReportPanel.bySource.get(source.toString())?.showAge();
}

/** Opens a file at a line that counts from 1, in the column where the file is already shown. */
function goToLine(source: vscode.Uri, line: number): void {
  const editors = vscode.window.visibleTextEditors;
  const showingSource = editors.find((editor) => editor.document.uri.toString() === source.toString());
  void vscode.commands.executeCommand("vscode.open", source, {
    selection: new vscode.Range(line - 1, 0, line - 1, 0),
    viewColumn: showingSource?.viewColumn ?? vscode.ViewColumn.One,
  });
}
