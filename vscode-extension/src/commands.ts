// The commands of the palette and the menus. Most gather the argument for one of the server's.

import * as vscode from "vscode";
import { Range } from "vscode-languageclient/node";
import { DispatchesView } from "./dispatches";
import { LARGEST_SENT_BYTES, showAsText } from "./models";
import { showError } from "./notifications";
import { CommandArguments, CommandOptions } from "./protocol";
import { Server } from "./server";

const PHASES = ["flow", "stream", "executable-sources", "executable-configurations", "hal"];
const USUAL_BUDGET_SECONDS = 120;
const NO_DOCUMENT = "open a file of IR first.";

export function registerCommands(
  context: vscode.ExtensionContext,
  server: Server,
  view: DispatchesView,
): vscode.Disposable[] {
  const sender = new CommandSender(server, view);
  // A menu passes the file that it was opened on.
  const handlers: Record<string, (menuTarget?: unknown) => unknown> = {
    runSelection: () => sender.send("profile"),
    runFunction: () => sender.send("profile", { all: true }),
    compareWithIree: () => sender.send("profile", { all: true, backend: "*" }),
    benchmarkSelection: () => sender.send("generateBenchmark"),
    benchmarkAll: () => sender.send("generateBenchmark", { all: true }),
    extractDispatch: () => sender.send("extract"),
    findCompileFailures: () => sender.send("compileExecutables"),
    showGeneratedFigures: () => sender.send("generateCode", { all: true }),
    openConfigured: () => sender.send("generateCode", { form: "configured" }),
    openLlvm: () => sender.send("generateCode", { form: "llvm" }),
    openAssembly: () => sender.send("generateCode", { form: "assembly" }),
    traceFunction: () => sender.send("trace", { all: true }),
    traceMemory: () => sender.send("trace", { memory: true }),
    watchValue: () => sender.send("watch"),
    showTensors: () => sender.send("viewTensors"),
    sanitizeFunction: () => sender.send("sanitize", { all: true }),
    verifyFunction: () => sender.send("verify", { all: true }),
    compareWithReference: () => sender.send("findDrift", { all: true }),
    extractBlamed: () => sender.send("extractDrift"),
    optimizeFunction: () => chooseBudget(sender),
    cancel: () => server.cancelCommands(),
    showStatistics: () => sender.send("statistics"),
    showLowering: () => sender.send("lower", { all: true }),
    chooseInputs: () => sender.send("setInputs", { all: true }),
    writeInstrumented: () => sender.send("instrument"),
    linkExecutables: () => sender.send("link"),
    pinTimings: () => sender.send("pinBaseline"),
    clear: () => sender.send("clearResults"),
    showReport: (menuTarget) => sender.runOnFile("report", menuTarget),
    writeElided: (menuTarget) => sender.runOnFile("elide", menuTarget),
    choosePhase: () => choosePhase(sender),
    chooseProfile: () => chooseProfile(sender),
    showAsText: (menuTarget) => showAsText(menuTarget),
    openExample: () => openExample(context),
    rankBy: () => view.chooseMeasure(),
    groupBy: () => view.chooseGrouping(),
    restart: () => server.restart(),
    showLog: () => server.log.show(),
  };
  return Object.entries(handlers).map(([name, handler]) =>
    vscode.commands.registerCommand(`dispatchlens.${name}`, handler),
  );
}

/** Sends the server's commands, about the file and the selection that the user is looking at. */
class CommandSender {
  constructor(
    private readonly server: Server,
    private readonly view: DispatchesView,
  ) {}

  async send(name: string, options: CommandOptions = {}, document = this.view.document): Promise<void> {
    if (!document) return showError(NO_DOCUMENT);
    const [range, ...otherRanges] = selectionsIn(document);
    await this.execute(name, { uri: document.uri.toString(), range, otherRanges, ...options });
  }

  /** Runs a command on a whole file. The server reads one that VS Code cannot send to it from the disk. */
  async runOnFile(name: string, menuTarget: unknown): Promise<void> {
    const uri = this.fileMeant(menuTarget);
    if (!uri) return showError(NO_DOCUMENT);
    if (await canBeSent(uri)) return this.send(name, { all: true }, await vscode.workspace.openTextDocument(uri));
    await this.execute(name, { uri: uri.toString() });
  }

  private async execute(name: string, argument: CommandArguments): Promise<void> {
    if (await this.server.ensureRunning()) await vscode.commands.executeCommand(`dispatchlens.${name}`, argument);
  }

  private fileMeant(menuTarget: unknown): vscode.Uri | undefined {
    if (menuTarget instanceof vscode.Uri) return menuTarget;
    // A file that is too large for extensions has a tab, but no document.
    const tab = vscode.window.tabGroups.activeTabGroup.activeTab?.input;
    if (tab instanceof vscode.TabInputText) return tab.uri;
    return this.view.document?.uri;
  }
}

async function canBeSent(uri: vscode.Uri): Promise<boolean> {
  if (uri.scheme !== "file") return true;
  if (/\.(mlirbc|onnx|pt2)$/i.test(uri.path)) return false;
  const { size } = await vscode.workspace.fs.stat(uri);
  return size < LARGEST_SENT_BYTES;
}

/** Returns the selections in a document, from the pane that has the focus if it is shown in several. */
function selectionsIn(document: vscode.TextDocument): Range[] {
  const editors = [vscode.window.activeTextEditor, ...vscode.window.visibleTextEditors];
  const selections = editors.find((editor) => editor?.document === document)?.selections ?? [];
  return selections.map(({ start, end }) => Range.create(start.line, start.character, end.line, end.character));
}

async function chooseBudget(sender: CommandSender): Promise<void> {
  const seconds = await vscode.window.showInputBox({
    title: "How many seconds may the search take?",
    value: String(USUAL_BUDGET_SECONDS),
    validateInput: (text) => (Number(text) > 0 && Number.isFinite(Number(text)) ? undefined : "Give a number above 0."),
  });
  if (seconds) await sender.send("optimize", { all: true, budget: Number(seconds) });
}

async function choosePhase(sender: CommandSender): Promise<void> {
  const phase = await vscode.window.showQuickPick(PHASES, { title: "Compile with IREE to the phase" });
  if (phase) await sender.send("openPhase", { all: true, phase });
}

async function chooseProfile(sender: CommandSender): Promise<void> {
  const files = await vscode.window.showOpenDialog({ filters: { "IREE profiles": ["ireeprof", "jsonl"] } });
  const file = files?.[0];
  if (file) await sender.send("importProfile", { path: file.fsPath });
}

/** Opens a copy of the bundled example, so that nothing is ever written into the extension's folder. */
async function openExample(context: vscode.ExtensionContext): Promise<void> {
  const example = vscode.Uri.joinPath(context.extensionUri, "bundled", "transformer.stream.mlir");
  const content = Buffer.from(await vscode.workspace.fs.readFile(example)).toString();
  const document = await vscode.workspace.openTextDocument({ language: "mlir", content });
  await vscode.window.showTextDocument(document);
}
