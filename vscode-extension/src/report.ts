// The report as a webview. The page brings its own content security policy.

import * as vscode from "vscode";

/** Shows a page that the server has written. A click on a site in it goes to that line of `source`. */
export async function showReport(page: vscode.Uri, source: vscode.Uri): Promise<void> {
  const fileName = source.path.split("/").pop();
  const panel = vscode.window.createWebviewPanel(
    "dispatchlens.report",
    `Report: ${fileName}`,
    vscode.ViewColumn.Beside,
    { enableScripts: true, enableFindWidget: true, localResourceRoots: [] },
  );
  const html = await vscode.workspace.fs.readFile(page);
  panel.webview.html = Buffer.from(html).toString();
  panel.webview.onDidReceiveMessage(({ line }) => {
    if (Number.isInteger(line) && line >= 1) goToLine(source, line);
  });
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
