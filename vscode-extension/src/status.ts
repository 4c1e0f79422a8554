// The server's item in the status bar.

import * as vscode from "vscode";

export class StatusItem {
  private readonly item = vscode.window.createStatusBarItem("dispatchlens.status", vscode.StatusBarAlignment.Right);

  constructor() {
    this.item.name = "Dispatch Lens";
  }

  showStarting(): void {
    this.show("loading~spin", "Starting");
  }

  showBusy(): void {
    this.show("sync~spin", "Click to cancel the run", "dispatchlens.cancel");
    this.item.text += ": Cancel";
  }

  /** `origin` says where the server was found. */
  showReady(origin: string): void {
    if (vscode.workspace.isTrusted) {
      this.show("dashboard", `The server from ${origin} is ready`);
    } else {
      this.show("shield", "Nothing executes in a workspace that is not trusted", "workbench.trust.manage");
    }
  }

  showFailure(message: string): void {
    this.show("error", message, "dispatchlens.restart");
  }

  private show(icon: string, tooltip: string, commandOnClick = "dispatchlens.showLog"): void {
    this.item.text = `$(${icon}) Dispatch Lens`;
    this.item.tooltip = tooltip;
    this.item.command = commandOnClick;
    this.item.show();
  }
}
