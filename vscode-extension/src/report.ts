// The report as a webview. The page brings its own content security policy.

import * as vscode from "vscode";

export async function showReport(page: vscode.Uri, source: vscode.Uri): Promise<void> {
  const title = `Report: ${source.path.split("/").pop()}`;
  const options = { enableScripts: true, enableFindWidget: true, localResourceRoots: [] };
  const panel = vscode.window.createWebviewPanel("dispatchlens.report", title, vscode.ViewColumn.Beside, options);
  panel.webview.html = Buffer.from(await vscode.workspace.fs.readFile(page)).toString();
  panel.webview.onDidReceiveMessage(({ line }) => {
    if (!Number.isInteger(line) || line < 1) return;
    const viewColumn = vscode.window.visibleTextEditors.find(
      (each) => each.document.uri.toString() === source.toString(),
    )?.viewColumn;
    const selection = new vscode.Range(line - 1, 0, line - 1, 0);
    void vscode.commands.executeCommand("vscode.open", source, {
      selection,
      viewColumn: viewColumn ?? vscode.ViewColumn.One,
    });
  });
}
