// The extension finds the server, starts it, and shows what it says. It knows nothing of MLIR.

import * as vscode from "vscode";
import { registerCommands } from "./commands";
import { DispatchesView } from "./dispatches";
import { showReport } from "./report";
import { Server } from "./server";

let server: Server | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const running = (server = new Server(context, showReport));
  const view = new DispatchesView(running);
  context.subscriptions.push(
    view,
    ...registerCommands(context, running, view),
    running.resultsChanged.event(() => view.refresh()),
    vscode.window.onDidChangeActiveTextEditor(() => view.refresh()),
    vscode.workspace.onDidCloseTextDocument(() => view.refresh()),
    vscode.workspace.onDidGrantWorkspaceTrust(() => running.restart()),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (change.affectsConfiguration("dispatchlens.serverPath")) void running.restart();
      else if (change.affectsConfiguration("dispatchlens")) running.sendSettings();
    }),
  );
  void vscode.commands.executeCommand("setContext", "dispatchlens.isActive", true);
  void view.refresh();
  void running.restart();
}

export function deactivate(): Promise<void> | undefined {
  return server?.dispose();
}
