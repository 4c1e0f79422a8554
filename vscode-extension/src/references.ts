// Asks for the program whose values are trusted.

import { basename } from "node:path";
import * as vscode from "vscode";
import { AskReferenceParams } from "./protocol";

const TITLE = "Which program has the right values?";

/** Returns the path of the reference, or null if the user gives up. */
export async function askReference(question: AskReferenceParams): Promise<string | null> {
  const beside = question.candidates.map((path) => ({ label: basename(path), path }));
  const elsewhere = { label: "Another file...", path: undefined };
  const item = await vscode.window.showQuickPick([...beside, elsewhere], { title: TITLE, ignoreFocusOut: true });
  if (!item) return null;
  if (item.path) return item.path;
  const files = await vscode.window.showOpenDialog({
    title: TITLE,
    filters: { Programs: ["mlir", "mlirbc", "onnx", "pt2"] },
  });
  return files?.[0]?.fsPath ?? null;
}
