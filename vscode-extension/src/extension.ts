// The extension finds the server, starts it, and shows what it says. It knows nothing of MLIR.

import * as vscode from "vscode";
import { registerCommands } from "./commands";
import { DispatchesView } from "./dispatches";
import { registerModelEditor } from "./models";
import { Server } from "./server";

// VS Code passes `deactivate` nothing, and waits only for what that returns.
let activeServer: Server | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const server = new Server(context);
  activeServer = server;
  const view = new DispatchesView(server);
  context.subscriptions.push(
    view,
    registerModelEditor(server),
    ...registerCommands(context, server, view),
    server.onDidChangeResults(() => view.refresh()),
    vscode.window.onDidChangeActiveTextEditor(() => view.refresh()),
    vscode.workspace.onDidCloseTextDocument(() => view.refresh()),
    vscode.workspace.onDidGrantWorkspaceTrust(() => server.restart()),
    vscode.workspace.onDidChangeWorkspaceFolders(() => server.sendSettings()),
    vscode.workspace.onDidChangeConfiguration((change) => followSettings(server, change)),
  );
  void vscode.commands.executeCommand("setContext", "dispatchlens.isActive", true);
  void view.refresh();
  void server.restart();
}

export function deactivate(): Promise<void> | undefined {
  return activeServer?.dispose();
}

function followSettings(server: Server, change: vscode.ConfigurationChangeEvent): void {
  if (change.affectsConfiguration("dispatchlens.serverPath")) {
    void server.restart();
  } else if (change.affectsConfiguration("dispatchlens")) {
    server.sendSettings();
  }
}
