// The editor of models and bytecode. It stands in a file's tab until the server has made the file's text.

import { randomUUID } from "node:crypto";
import * as vscode from "vscode";
import { Server } from "./server";

export const LARGEST_SENT_BYTES = 50 << 20; // VS Code sends no larger file to an extension.
const VIEW_TYPE = "dispatchlens.model";
const RUNS_CODE_WHEN_LOADED = /\.pt2$/i;

export function registerModelEditor(server: Server): vscode.Disposable {
  return vscode.window.registerCustomEditorProvider(VIEW_TYPE, {
    openCustomDocument: (uri: vscode.Uri) => ({ uri, dispose: () => undefined }),
    resolveCustomEditor: ({ uri }: vscode.CustomDocument, panel: vscode.WebviewPanel) =>
      new ModelTab(server, uri, panel).begin(),
  });
}

/** Opens a model in this editor, whichever is the default for its kind. Without one, it asks for the file. */
export async function showAsText(menuTarget: unknown): Promise<void> {
  const filters = { "Models and bytecode": ["onnx", "pt2", "mlirbc"] };
  const uri = menuTarget instanceof vscode.Uri ? menuTarget : (await vscode.window.showOpenDialog({ filters }))?.[0];
  if (uri) await vscode.commands.executeCommand("vscode.openWith", uri, VIEW_TYPE);
}

class ModelTab {
  private readonly name: string;
  private readonly closing = new vscode.CancellationTokenSource();

  constructor(
    private readonly server: Server,
    private readonly model: vscode.Uri,
    private readonly panel: vscode.WebviewPanel,
  ) {
    this.name = model.path.split("/").pop() ?? "";
  }

  begin(): void {
    this.panel.webview.options = { enableScripts: true, localResourceRoots: [] };
    this.panel.webview.onDidReceiveMessage(() => this.load());
    this.panel.onDidDispose(() => this.closing.cancel());
    if (this.model.scheme !== "file") {
      this.say(`Only a file on the disk can be shown as text, and this ${this.name} is none.`);
    } else if (RUNS_CODE_WHEN_LOADED.test(this.name)) {
      this.say(`Loading ${this.name} can run any code. Load it only if you trust its source.`, "Load");
    } else {
      void this.load();
    }
  }

  private async load(): Promise<void> {
    this.say(`Reading ${this.name}… Close this tab to cancel.`);
    try {
      const text = await this.server.textOf(this.model, this.closing.token);
      const { size } = await vscode.workspace.fs.stat(text);
      if (size >= LARGEST_SENT_BYTES) {
        const advice = "Right-click it for Write a Copy Without Large Constants, or for Open Report.";
        return this.say(`The text of ${this.name} is above 50 MiB, which VS Code sends to no server. ${advice}`);
      }
      // The user may have gone on to another tab meanwhile.
      const options = { viewColumn: this.panel.viewColumn, preview: false, preserveFocus: !this.panel.active };
      await vscode.commands.executeCommand("vscode.open", text, { ...options, background: !this.panel.visible });
      this.panel.dispose();
    } catch (error) {
      this.say((error as Error).message, "Try Again");
    }
  }

  /** Fills the tab with a message, and perhaps a button that loads the model. */
  private say(message: string, button?: string): void {
    if (this.closing.token.isCancellationRequested) return;
    const nonce = randomUUID();
    const escaped = message.replace(/[&<]/g, (character) => `&#${character.charCodeAt(0)};`);
    this.panel.webview.html = `<!DOCTYPE html>
      <meta http-equiv="Content-Security-Policy"
        content="default-src 'none'; style-src 'nonce-${nonce}'; script-src 'nonce-${nonce}'">
      <style nonce="${nonce}">
        body { max-width: 40em; margin: 20vh auto 0; text-align: center; overflow-wrap: anywhere; }
        button { padding: 6px 14px; border: 0; cursor: pointer;
          color: var(--vscode-button-foreground); background: var(--vscode-button-background); }
      </style>
      <p>${escaped}</p>
      ${button ? `<button>${button}</button>` : ""}
      <script nonce="${nonce}">
        document.querySelector("button")?.addEventListener("click", () => acquireVsCodeApi().postMessage("load"));
      </script>`;
  }
}
