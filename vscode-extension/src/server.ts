// Starts, watches and restarts the language server.

import { tmpdir } from "node:os";
import * as vscode from "vscode";
import {
  CloseAction,
  ErrorAction,
  LanguageClient,
  LanguageClientOptions,
  LSPErrorCodes,
  RevealOutputChannelOn,
  ServerOptions,
  TransportKind,
} from "vscode-languageclient/node";
import { Crashes } from "./crashes";
import { askInputs } from "./inputs";
import { Candidate, candidates, install, search } from "./locating";
import { showError, withCancelButton } from "./notifications";
import type { CommandAnswer, CommandArguments, Grouping, LineTime, Row } from "./protocol";
import { ASK_INPUTS, ASK_REFERENCE, RESULTS_CHANGED, SITES, TENSOR_SLICE, TIMES } from "./protocol";
import { askReference } from "./references";
import { EditsSince, showReport, showWhetherOld } from "./report";
import { explicitSettings, selectedPython, serverPath } from "./settings";
import { StatusItem } from "./status";
import { showTensors } from "./tensors";
import type { SliceParams, TensorSlice, ViewedTensors } from "../viewer/messages";

const EXECUTE_COMMAND = "workspace/executeCommand";
const INSTALLATIONS = [
  {
    label: "With IREE",
    detail: "Also compiles input programs and ONNX models, verifies and optimizes.",
    extras: "[iree]",
  },
  { label: "With PyTorch too", detail: "Also reads .pt2 files. It is a much larger download.", extras: "[torch]" },
  { label: "Without IREE", detail: "Smaller. It uses the IREE tools on PATH, if there are any.", extras: "" },
];

/** The buttons on the notification of a failure. */
type Remedy = "Restart" | "Install" | "Open Settings" | "Show Log";

export class Server implements vscode.Disposable {
  readonly log = vscode.window.createOutputChannel("Dispatch Lens", { log: true });
  private readonly resultsChanged = new vscode.EventEmitter<void>();
  readonly onDidChangeResults = this.resultsChanged.event;

  private executable?: Candidate;
  private client?: LanguageClient;
  private readonly status = new StatusItem();
  private readonly crashes = new Crashes();
  private latestStart: Promise<void> = Promise.resolve();
  private readonly commandsUnderWay = new Set<vscode.CancellationTokenSource>();

  constructor(readonly context: vscode.ExtensionContext) {}

  /** Starts the server anew. Restarts follow one another, so that two servers never run. */
  restart(): Promise<void> {
    this.latestStart = this.latestStart
      .then(() => this.start())
      .catch((error) => this.reportFailure(`did not start: ${error.message}`, "Restart"));
    return this.latestStart;
  }

  /** Starts the server if it is not running, and returns whether it then is. */
  async ensureRunning(): Promise<boolean> {
    await this.latestStart;
    if (!this.runningClient) await this.restart();
    return this.runningClient !== undefined;
  }

  cancelCommands(): void {
    for (const cancellation of this.commandsUnderWay) cancellation.cancel();
  }

  sendSettings(): void {
    const settings = { dispatchlens: explicitSettings(this.context) };
    void this.runningClient?.sendNotification("workspace/didChangeConfiguration", { settings });
  }

  /** Returns the dispatch sites of a document or their groups, or nothing if the server cannot answer. */
  async rowsOf(document: vscode.TextDocument, by: Grouping, token: vscode.CancellationToken): Promise<Row[]> {
    return this.runningClient?.sendRequest(SITES, { uri: document.uri.toString(), by }, token).catch(() => []) ?? [];
  }

  /** Returns the lines of a document that have been timed, or nothing if the server cannot answer. */
  async timesOf(document: vscode.TextDocument, token: vscode.CancellationToken): Promise<LineTime[]> {
    return this.runningClient?.sendRequest(TIMES, { uri: document.uri.toString() }, token).catch(() => []) ?? [];
  }

  async tensorSlice(params: SliceParams): Promise<TensorSlice> {
    if (!this.runningClient) throw new Error("the server is not running");
    return this.runningClient.sendRequest(TENSOR_SLICE, params);
  }

  /** Has the server write the text of a model, and returns that file. A failure is the caller's to show. */
  async textOf(model: vscode.Uri, cancellation: vscode.CancellationToken): Promise<vscode.Uri> {
    const client = (await this.ensureRunning()) ? this.runningClient : undefined;
    if (!client) throw new Error("The Dispatch Lens server is not running.");
    const params = { command: "dispatchlens.openAsText", arguments: [{ uri: model.toString() }] };
    const { files } = await client.sendRequest<{ files: [string] }>(EXECUTE_COMMAND, params, cancellation);
    return vscode.Uri.parse(files[0]);
  }

  async dispose(): Promise<void> {
    const client = this.client;
    this.client = undefined;
    // Stopping fails if the server has died already, which is just as good.
    await client?.dispose().catch(() => undefined);
  }

  private get runningClient(): LanguageClient | undefined {
    return this.client?.isRunning() ? this.client : undefined;
  }

  /** The virtual environment that the bundled server is installed in. Each release has its own. */
  private get privateEnvironment(): string {
    const version = this.context.extension.packageJSON.version;
    return vscode.Uri.joinPath(this.context.globalStorageUri, `server-${version}`).fsPath;
  }

  private async start(): Promise<void> {
    await this.dispose();
    this.status.showStarting();
    this.executable = await this.locate();
    if (!this.executable) return;
    this.log.info(`Starting ${this.executable.command}, from ${this.executable.origin}`);
    const client = this.createClient(this.executable);
    await client.start();
    this.client = client;
    this.updateStatus();
    this.resultsChanged.fire();
  }

  /** Returns a server that starts. If there is none, it tells the user what was tried. */
  private async locate(): Promise<Candidate | undefined> {
    const setting = serverPath();
    const python = await selectedPython();
    const { found, tried } = await search(candidates(setting, python, this.privateEnvironment));
    for (const attempt of tried) this.log.info(`No server in ${attempt}`);
    if (!found) this.reportFailure(`was not found. Tried ${tried.join("; ")}.`, setting ? "Open Settings" : "Install");
    return found;
  }

  private createClient(executable: Candidate): LanguageClient {
    const serverOptions: ServerOptions = {
      command: executable.command,
      args: [...executable.args, "serve"],
      transport: TransportKind.stdio,
      options: { cwd: tmpdir() },
    };
    const clientOptions: LanguageClientOptions = {
      documentSelector: [
        { scheme: "file", language: "mlir" },
        { scheme: "untitled", language: "mlir" },
      ],
      outputChannel: this.log,
      revealOutputChannelOn: RevealOutputChannelOn.Never,
      initializationOptions: explicitSettings(this.context),
      synchronize: { fileEvents: vscode.workspace.createFileSystemWatcher("**/dispatchlens.toml") },
      middleware: { executeCommand: (command, args) => this.executeCommand(command, args) },
      errorHandler: {
        error: () => ({ action: ErrorAction.Continue, handled: true }),
        closed: () => {
          const isUnexpected = this.client === client;
          if (isUnexpected) this.recoverFromCrash();
          return { action: CloseAction.DoNotRestart, handled: true };
        },
      },
    };
    const client = new LanguageClient("dispatchlens", "Dispatch Lens", serverOptions, clientOptions);
    client.onRequest(ASK_INPUTS, askInputs);
    client.onRequest(ASK_REFERENCE, askReference);
    client.onNotification(RESULTS_CHANGED, ({ uri, isReportOld }) => {
      showWhetherOld(vscode.Uri.parse(uri), isReportOld);
      this.resultsChanged.fire();
    });
    return client;
  }

  /** Starts the server again, unless it keeps crashing. */
  private recoverFromCrash(): void {
    if (!this.crashes.allowsRestart(Date.now())) return this.reportFailure("keeps stopping unexpectedly.", "Restart");
    this.log.warn("The server has stopped unexpectedly, and is started again.");
    if (this.commandsUnderWay.size > 0) showError("The server stopped during the command, and is started again.");
    void this.restart();
  }

  /** Sends a command to the server and shows its failure, which the client library would only log. */
  private async executeCommand(command: string, args: CommandArguments[]): Promise<CommandAnswer | undefined> {
    const cancellation = new vscode.CancellationTokenSource();
    this.commandsUnderWay.add(cancellation);
    this.updateStatus();
    // A report is of the text as it is now, and the user may go on typing while it is made.
    const edits =
      command === "dispatchlens.report" && args[0] ? new EditsSince(vscode.Uri.parse(args[0].uri)) : undefined;
    let isShown = false;
    try {
      const params = { command, arguments: args };
      const answer = await this.client?.sendRequest<CommandAnswer>(EXECUTE_COMMAND, params, cancellation.token);
      if (command === "dispatchlens.viewTensors" && args[0]) showTensors(this, args[0], answer as ViewedTensors);
      const page = answer?.files?.[0];
      if (edits && page) {
        await showReport(vscode.Uri.parse(page), edits);
        isShown = true;
      }
      return answer;
    } catch (error) {
      const { code, message } = error as { code?: number; message: string };
      // The death of the server has a notification of its own.
      if (code !== LSPErrorCodes.RequestCancelled && this.runningClient) showError(message);
      return undefined;
    } finally {
      if (!isShown) edits?.dispose();
      this.commandsUnderWay.delete(cancellation);
      cancellation.dispose();
      this.updateStatus();
    }
  }

  private updateStatus(): void {
    const isBusy = this.commandsUnderWay.size > 0;
    void vscode.commands.executeCommand("setContext", "dispatchlens.isBusy", isBusy);
    if (!this.runningClient || !this.executable) return;
    if (isBusy) {
      this.status.showBusy();
    } else {
      this.status.showReady(this.executable.origin);
    }
  }

  /** Tells the user that the server is not running. `predicate` ends a sentence that starts "The server". */
  private reportFailure(predicate: string, remedy: Remedy): void {
    this.status.showFailure(`The server ${predicate}`);
    this.resultsChanged.fire();
    const choice = vscode.window.showErrorMessage<Remedy>(`The Dispatch Lens server ${predicate}`, remedy, "Show Log");
    void choice.then((chosen) => this.applyRemedy(chosen));
  }

  private async applyRemedy(remedy: Remedy | undefined): Promise<void> {
    switch (remedy) {
      case "Restart":
        return this.restart();
      case "Install":
        return this.installBundledServer();
      case "Open Settings":
        return vscode.commands.executeCommand("workbench.action.openSettings", "dispatchlens.serverPath");
      case "Show Log":
        return this.log.show();
    }
  }

  private async installBundledServer(): Promise<void> {
    const choice = await vscode.window.showQuickPick(INSTALLATIONS, { title: "What to install", ignoreFocusOut: true });
    if (!choice) return;
    try {
      const python = await selectedPython();
      const bundledFolder = this.context.asAbsolutePath("bundled");
      await withCancelButton("Installing the Dispatch Lens server", (signal) =>
        install(python, bundledFolder, this.privateEnvironment, choice.extras, signal),
      );
      await this.restart();
    } catch (error) {
      this.reportFailure(`could not be installed: ${(error as Error).message}`, "Install");
    }
  }
}
