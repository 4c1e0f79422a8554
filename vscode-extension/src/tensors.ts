// The tensor viewer as a webview. It passes the page's questions on to the server, and the answers back.

import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import * as vscode from "vscode";
import type { FromPage, ToPage, ViewedTensors } from "../viewer/messages";
import type { CommandArguments } from "./protocol";
import type { Server } from "./server";

const PAUSE_AFTER_EDIT_MS = 300;

/** The one viewer of a file. */
class TensorPanel {
  static readonly all = new Set<TensorPanel>();
  private readonly panel: vscode.WebviewPanel;
  private viewed?: ViewedTensors;
  private inChunk?: CommandArguments["range"];
  private pause?: NodeJS.Timeout;

  constructor(
    private readonly server: Server,
    public uri: string,
  ) {
    const root = server.context.extensionUri;
    const built = vscode.Uri.joinPath(root, "dist");
    const options = { enableScripts: true, retainContextWhenHidden: true, localResourceRoots: [built] };
    const place = { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true };
    this.panel = vscode.window.createWebviewPanel("dispatchlens.tensors", "", place, options);
    const webview = this.panel.webview;
    webview.html = readFileSync(vscode.Uri.joinPath(root, "viewer", "viewer.html").fsPath, "utf8")
      .replaceAll("{{source}}", webview.cspSource)
      .replaceAll("{{nonce}}", randomUUID())
      .replaceAll("{{built}}", webview.asWebviewUri(built).toString());
    const listeners = [
      webview.onDidReceiveMessage((message) => this.answer(message)),
      server.onDidChangeResults(() => this.askWhetherOld()),
      vscode.workspace.onDidChangeTextDocument(({ document }) => this.askWhetherOld(document)),
      vscode.workspace.onDidCloseTextDocument((document) => this.askWhetherOld(document)),
      vscode.workspace.onDidRenameFiles(({ files }) => this.follow(files)),
    ];
    TensorPanel.all.add(this);
    this.panel.onDidDispose(() => {
      clearTimeout(this.pause);
      vscode.Disposable.from(...listeners).dispose();
      TensorPanel.all.delete(this);
    });
  }

  show(viewed: ViewedTensors, argument: CommandArguments): void {
    this.viewed = viewed;
    this.inChunk = argument.range;
    this.showTitle();
    this.post({ kind: "tensors", viewed });
    this.panel.reveal(undefined, true);
  }

  private async answer(message: FromPage): Promise<void> {
    const viewed = this.viewed;
    if (!viewed) return;
    if (message.kind === "loaded") return this.post({ kind: "tensors", viewed });
    if (message.kind === "run") {
      const argument: CommandArguments = {
        uri: this.uri,
        range: this.inChunk,
        all: true,
        function: viewed.function ?? undefined,
        site: message.site ?? undefined,
        execution: message.execution,
      };
      const isRunning = await this.server.ensureRunning();
      const answer = isRunning && (await vscode.commands.executeCommand("dispatchlens.viewTensors", argument));
      return answer ? undefined : this.post({ kind: "runFailed" });
    }
    try {
      this.post({ kind: "slice", slice: await this.server.tensorSlice({ ...message.question, uri: this.uri }) });
    } catch (error) {
      this.post({ kind: "problem", text: (error as Error).message });
    }
  }

  private askWhetherOld(changed?: vscode.TextDocument): void {
    if (changed && changed.uri.toString() !== this.uri) return;
    clearTimeout(this.pause);
    this.pause = setTimeout(() => this.post({ kind: "changed" }), PAUSE_AFTER_EDIT_MS);
  }

  private follow(files: vscode.FileRenameEvent["files"]): void {
    this.uri = files.find(({ oldUri }) => oldUri.toString() === this.uri)?.newUri.toString() ?? this.uri;
    this.showTitle();
  }

  private showTitle(): void {
    this.panel.title = `Tensors: ${vscode.Uri.parse(this.uri).path.split("/").pop()}`;
  }

  private post(message: ToPage): void {
    if (TensorPanel.all.has(this)) void this.panel.webview.postMessage(message);
  }
}

/** Shows the answer of the command `viewTensors`. */
export function showTensors(server: Server, argument: CommandArguments, viewed: ViewedTensors): void {
  const panel = [...TensorPanel.all].find(({ uri }) => uri === argument.uri) ?? new TensorPanel(server, argument.uri);
  panel.show(viewed, argument);
}
