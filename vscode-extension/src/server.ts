// Starts, watches and restarts the language server.

import { tmpdir } from "node:os";
import * as vscode from "vscode";
import {
  CloseAction,
  ErrorAction,
  LanguageClient,
  RevealOutputChannelOn,
  TransportKind,
} from "vscode-languageclient/node";
import { askInputs } from "./inputs";
import { Candidate, candidates, install, search } from "./locating";

const CANCELLED = -32800;

/** Only what the user has set, so that our defaults do not hide a dispatchlens.toml. */
function explicitSettings(context: vscode.ExtensionContext): Record<string, unknown> {
  const section = vscode.workspace.getConfiguration("dispatchlens");
  const names = Object.keys(context.extension.packageJSON.contributes.configuration.properties);
  const settings: Record<string, unknown> = { trusted: vscode.workspace.isTrusted, extension: true };
  for (const name of names.map((each) => each.slice("dispatchlens.".length)).filter((each) => !each.includes("."))) {
    const stated = section.inspect(name);
    if ((stated?.workspaceValue ?? stated?.globalValue) !== undefined) settings[name] = section.get(name);
  }
  return settings;
}

async function selectedPython(): Promise<string | undefined> {
  const extension = vscode.extensions.getExtension("ms-python.python");
  if (!extension || !vscode.workspace.isTrusted) return undefined;
  try {
    const { environments } = await extension.activate();
    return (await environments.resolveEnvironment(environments.getActiveEnvironmentPath()))?.executable.uri?.fsPath;
  } catch {
    return undefined;
  }
}

export class Server implements vscode.Disposable {
  client?: LanguageClient;
  found?: Candidate;
  readonly log = vscode.window.createOutputChannel("Dispatch Lens", { log: true });
  readonly resultsChanged = new vscode.EventEmitter<void>();
  private readonly status = vscode.window.createStatusBarItem("dispatchlens.status", vscode.StatusBarAlignment.Right);
  private latestStart: Promise<void> = Promise.resolve();
  private runs = 0;

  constructor(
    private readonly context: vscode.ExtensionContext,
    private readonly showReport: (page: vscode.Uri, source: vscode.Uri) => Promise<void>,
  ) {
    this.status.name = "Dispatch Lens";
  }

  /** Restarts follow one another, so that two servers never run. */
  restart(): Promise<void> {
    return (this.latestStart = this.latestStart
      .then(() => this.start())
      .catch((error) => this.fail(`did not start: ${error.message}`)));
  }

  async ready(): Promise<boolean> {
    await this.latestStart;
    if (!this.client?.isRunning()) await this.restart();
    return this.client?.isRunning() ?? false;
  }

  sendSettings(): void {
    const settings = { dispatchlens: explicitSettings(this.context) };
    if (this.client?.isRunning()) void this.client.sendNotification("workspace/didChangeConfiguration", { settings });
  }

  async dispose(): Promise<void> {
    const client = this.client;
    this.client = undefined;
    await client?.dispose().catch(() => undefined);
  }

  private get environment(): string {
    return vscode.Uri.joinPath(this.context.globalStorageUri, `server-${this.context.extension.packageJSON.version}`)
      .fsPath;
  }

  private show(icon: string, tooltip: string, command = "dispatchlens.showLog"): void {
    Object.assign(this.status, { text: `$(${icon}) Dispatch Lens`, tooltip, command });
    this.status.show();
  }

  private showState(): void {
    if (!this.client?.isRunning()) return;
    if (this.runs) this.show("sync~spin", "Running");
    else if (vscode.workspace.isTrusted) this.show("dashboard", `The server from ${this.found?.origin} is ready`);
    else this.show("shield", "Nothing executes in a workspace that is not trusted", "workbench.trust.manage");
  }

  private async start(): Promise<void> {
    await this.dispose();
    this.show("loading~spin", "Starting");
    const setting = vscode.workspace.getConfiguration("dispatchlens").get("serverPath", "");
    const { found, tried } = await search(candidates(setting, await selectedPython(), this.environment));
    tried.forEach((each) => this.log.info(`No server in ${each}`));
    this.found = found;
    if (!found) {
      this.fail(`was not found. Tried ${tried.join("; ")}.`, setting ? "Open Settings" : "Install");
      return;
    }
    this.log.info(`Starting ${found.command}, from ${found.origin}`);
    const client = new LanguageClient(
      "dispatchlens",
      "Dispatch Lens",
      {
        command: found.command,
        args: [...found.args, "serve"],
        transport: TransportKind.stdio,
        options: { cwd: tmpdir() },
      },
      {
        documentSelector: ["file", "untitled"].map((scheme) => ({ scheme, language: "mlir" })),
        outputChannel: this.log,
        revealOutputChannelOn: RevealOutputChannelOn.Never,
        initializationOptions: explicitSettings(this.context),
        synchronize: { fileEvents: vscode.workspace.createFileSystemWatcher("**/dispatchlens.toml") },
        middleware: { executeCommand: (command, args) => this.execute(command, args) },
        errorHandler: {
          error: () => ({ action: ErrorAction.Continue, handled: true }),
          closed: () => {
            if (this.client === client) this.fail("has stopped unexpectedly.", "Restart");
            return { action: CloseAction.DoNotRestart, handled: true };
          },
        },
      },
    );
    client.onRequest("dispatchlens/askInputs", askInputs);
    client.onNotification("dispatchlens/resultsChanged", () => this.resultsChanged.fire());
    await client.start();
    this.client = client;
    this.showState();
    this.resultsChanged.fire();
  }

  /** The client library would only log a command's failure. */
  private async execute(command: string, args: { uri: string }[]): Promise<unknown> {
    this.runs++;
    this.showState();
    try {
      const answer = await this.client?.sendRequest<{ files: string[] }>("workspace/executeCommand", {
        command,
        arguments: args,
      });
      if (command === "dispatchlens.report" && answer?.files[0] && args[0]) {
        await this.showReport(vscode.Uri.parse(answer.files[0]), vscode.Uri.parse(args[0].uri));
      }
      return answer;
    } catch (error) {
      const { code, message } = error as { code?: number; message: string };
      if (code !== CANCELLED && this.client?.isRunning()) showError(message);
      return undefined;
    } finally {
      this.runs--;
      this.showState();
    }
  }

  private fail(what: string, remedy = "Restart"): void {
    this.show("error", `The server ${what}`, "dispatchlens.restart");
    this.resultsChanged.fire();
    void vscode.window.showErrorMessage(`The Dispatch Lens server ${what}`, remedy, "Show Log").then((choice) => {
      if (choice === "Install") void this.install();
      if (choice === "Restart") void this.restart();
      if (choice === "Show Log") this.log.show();
      if (choice === "Open Settings")
        void vscode.commands.executeCommand("workbench.action.openSettings", "dispatchlens.serverPath");
    });
  }

  private async install(): Promise<void> {
    try {
      const python = await selectedPython();
      await withCancel("Installing the Dispatch Lens server", (signal) =>
        install(python, this.context.asAbsolutePath("bundled"), this.environment, signal),
      );
      await this.restart();
    } catch (error) {
      this.fail(`could not be installed: ${(error as Error).message}`, "Install");
    }
  }
}

/** A notification makes links of `[text](target)`, and a message may hold names from the IR. */
export function showError(message: string): void {
  void vscode.window.showErrorMessage(`Dispatch Lens: ${message.replaceAll("](", "] (")}`);
}

export function withCancel<T>(title: string, work: (signal: AbortSignal) => Promise<T>): Thenable<T> {
  return vscode.window.withProgress(
    { location: vscode.ProgressLocation.Notification, title, cancellable: true },
    (_, token) => {
      const controller = new AbortController();
      token.onCancellationRequested(() => controller.abort());
      return work(controller.signal);
    },
  );
}
