// Files that VS Code cannot send to the server, because they are large or binary. They go through the command line.

import { mkdtemp } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, parse } from "node:path";
import * as vscode from "vscode";
import { Candidate, execute } from "./locating";
import { showError, withCancelButton } from "./notifications";
import { showReport } from "./report";

const LARGEST_SENT_BYTES = 50 << 20; // VS Code sends no larger file to an extension.

/** A command that both the server and the command line have, and that writes one file. */
export interface FileCommand {
  name: string;
  outputSuffix: string;
  flagsIfUntrusted: string[];
  show(output: vscode.Uri, source: vscode.Uri): Thenable<unknown>;
}

export const REPORT: FileCommand = {
  name: "report",
  outputSuffix: ".html",
  flagsIfUntrusted: ["--static"],
  show: showReport,
};

export const ELIDE: FileCommand = {
  name: "elide",
  outputSuffix: ".elided.mlir",
  flagsIfUntrusted: [],
  show: (output) => vscode.window.showTextDocument(output),
};

export async function canBeSent(uri: vscode.Uri): Promise<boolean> {
  if (uri.scheme !== "file") return true;
  if (uri.path.endsWith(".mlirbc")) return false;
  const { size } = await vscode.workspace.fs.stat(uri);
  return size < LARGEST_SENT_BYTES;
}

/** Runs a command on a file, and shows what it writes into a temporary folder. */
export async function runOnCommandLine(executable: Candidate, command: FileCommand, source: vscode.Uri): Promise<void> {
  const sourcePath = parse(source.fsPath);
  const folder = await mkdtemp(join(tmpdir(), "dispatchlens-"));
  const output = join(folder, sourcePath.name + command.outputSuffix);
  const flags = vscode.workspace.isTrusted ? ["--trust"] : command.flagsIfUntrusted;
  const args = [...executable.args, command.name, source.fsPath, "--output", output, ...flags];
  try {
    await withCancelButton(`Reading ${sourcePath.base}`, (signal) => execute(executable.command, args, { signal }));
  } catch (error) {
    showError((error as Error).message);
    return;
  }
  await command.show(vscode.Uri.file(output), source);
}
