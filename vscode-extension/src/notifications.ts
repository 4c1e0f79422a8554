// Errors and progress, as notifications.

import * as vscode from "vscode";

/** A message may hold names from the IR, so nothing in it is left that VS Code would make a link of. */
export function withoutLinks(message: string): string {
  return message.replaceAll("](", "] (");
}

export function showError(message: string): void {
  void vscode.window.showErrorMessage(`Dispatch Lens: ${withoutLinks(message)}`);
}

/** Shows a notification while some work goes on. Its button aborts the signal that the work is given. */
export function withCancelButton<T>(title: string, work: (signal: AbortSignal) => Promise<T>): Thenable<T> {
  const options = { location: vscode.ProgressLocation.Notification, title, cancellable: true };
  return vscode.window.withProgress(options, (_progress, token) => {
    const controller = new AbortController();
    token.onCancellationRequested(() => controller.abort());
    return work(controller.signal);
  });
}
