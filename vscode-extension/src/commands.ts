// The commands of the palette and the menus. Each gathers an argument for one of the server's.

import { mkdtemp } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, parse } from "node:path";
import * as vscode from "vscode";
import { DispatchesView } from "./dispatches";
import { execute } from "./locating";
import { showReport } from "./report";
import { Server, showError, withCancel } from "./server";

const LARGEST_SENT = 50 << 20; // VS Code sends no larger file to an extension.
const PHASES = ["flow", "stream", "executable-sources", "executable-configurations", "hal"];
const WHOLE = { all: true };

const ON_SERVER: Record<string, [string, object?]> = {
  runSelection: ["profile"],
  runFunction: ["profile", WHOLE],
  compareWithIree: ["profile", { ...WHOLE, backend: "*" }],
  benchmarkSelection: ["generateBenchmark"],
  benchmarkAll: ["generateBenchmark", WHOLE],
  extractDispatch: ["extract"],
  traceFunction: ["trace", WHOLE],
  traceMemory: ["trace", { memory: true }],
  watchValue: ["watch"],
  sanitizeFunction: ["sanitize", WHOLE],
  verifyFunction: ["verify", WHOLE],
  showStatistics: ["statistics"],
  showLowering: ["lower", WHOLE],
  chooseInputs: ["setInputs", WHOLE],
  writeInstrumented: ["instrument"],
  linkExecutables: ["link"],
  pinTimings: ["pinBaseline"],
  clear: ["clearResults"],
};

export function registerCommands(
  context: vscode.ExtensionContext,
  server: Server,
  view: DispatchesView,
): vscode.Disposable[] {
  async function send(name: string, extra: object = {}, document = view.document): Promise<void> {
    if (!document) return showError("open a file of IR first.");
    if (!(await server.ready())) return;
    const { start, end } = vscode.window.visibleTextEditors.find((each) => each.document === document)?.selection ?? {};
    const range = start &&
      end && {
        start: { line: start.line, character: start.character },
        end: { line: end.line, character: end.character },
      };
    await vscode.commands.executeCommand(`dispatchlens.${name}`, { uri: document.uri.toString(), range, ...extra });
  }

  /** A file that the server cannot be sent goes through the command line. */
  async function onFile(name: "report" | "elide", given: unknown): Promise<void> {
    const tab = vscode.window.tabGroups.activeTabGroup.activeTab?.input;
    const uri = given instanceof vscode.Uri ? given : tab instanceof vscode.TabInputText ? tab.uri : view.document?.uri;
    if (!uri) return showError("open a file of IR first.");
    const isSent =
      uri.scheme !== "file" ||
      (!uri.path.endsWith(".mlirbc") && (await vscode.workspace.fs.stat(uri)).size < LARGEST_SENT);
    if (isSent) return send(name, WHOLE, await vscode.workspace.openTextDocument(uri));
    if (!(await server.ready()) || !server.found) return;
    const { command, args } = server.found;
    const output = join(
      await mkdtemp(join(tmpdir(), "dispatchlens-")),
      parse(uri.fsPath).name + (name === "report" ? ".html" : ".elided.mlir"),
    );
    const flags = vscode.workspace.isTrusted ? ["--trust"] : name === "report" ? ["--static"] : [];
    try {
      await withCancel(`Reading ${parse(uri.fsPath).base}`, (signal) =>
        execute(command, [...args, name, uri.fsPath, "--output", output, ...flags], 0, signal),
      );
    } catch (error) {
      return showError((error as Error).message);
    }
    await (name === "report"
      ? showReport(vscode.Uri.file(output), uri)
      : vscode.window.showTextDocument(vscode.Uri.file(output)));
  }

  const commands: Record<string, (given?: unknown) => unknown> = {
    ...Object.fromEntries(
      Object.entries(ON_SERVER).map(([name, [target, extra]]) => [name, () => send(target, extra)]),
    ),
    showReport: (given) => onFile("report", given),
    writeElided: (given) => onFile("elide", given),
    choosePhase: async () => {
      const phase = await vscode.window.showQuickPick(PHASES, { title: "Compile with IREE to the phase" });
      if (phase) await send("openPhase", { ...WHOLE, phase });
    },
    chooseProfile: async () => {
      const [file] =
        (await vscode.window.showOpenDialog({ filters: { "IREE profiles": ["ireeprof", "jsonl"] } })) ?? [];
      if (file) await send("importProfile", { path: file.fsPath });
    },
    openExample: async () => {
      const example = await vscode.workspace.fs.readFile(
        vscode.Uri.joinPath(context.extensionUri, "bundled", "transformer.stream.mlir"),
      );
      await vscode.window.showTextDocument(
        await vscode.workspace.openTextDocument({ language: "mlir", content: Buffer.from(example).toString() }),
      );
    },
    rankBy: () => view.rankBy(),
    restart: () => server.restart(),
    showLog: () => server.log.show(),
  };
  return Object.entries(commands).map(([name, action]) =>
    vscode.commands.registerCommand(`dispatchlens.${name}`, action),
  );
}
