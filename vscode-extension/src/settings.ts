// The user's settings, and the Python that they have selected.

import * as vscode from "vscode";

const SECTION = "dispatchlens";

/** Returns the server that the user has named, or the empty string. */
export function serverPath(): string {
  return vscode.workspace.getConfiguration(SECTION).get("serverPath", "");
}

export function wantsHeatMarks(): boolean {
  return vscode.workspace.getConfiguration(SECTION).get("heatMarks", true);
}

/** Returns the settings for the server: only those that the user has set, so that no default hides a dispatchlens.toml. */
export function explicitSettings(context: vscode.ExtensionContext): Record<string, unknown> {
  const folders = (vscode.workspace.workspaceFolders ?? []).map(({ uri }) => [uri.toString(), setIn(context, uri)]);
  const session = { trusted: vscode.workspace.isTrusted, extension: true, folders: Object.fromEntries(folders) };
  return { ...setIn(context), ...session };
}

/** Returns what the user has set for one folder alone, or else for the whole workspace. */
function setIn(context: vscode.ExtensionContext, folder?: vscode.Uri): Record<string, unknown> {
  const section = vscode.workspace.getConfiguration(SECTION, folder);
  const settings: Record<string, unknown> = {};
  for (const name of topLevelSettingNames(context)) {
    const values = section.inspect(name);
    const explicitValue = folder ? values?.workspaceFolderValue : (values?.workspaceValue ?? values?.globalValue);
    if (explicitValue !== undefined) settings[name] = section.get(name);
  }
  return settings;
}

/** Returns the names that the manifest declares, without nested ones like `trace.server`, which are the client's. */
function topLevelSettingNames(context: vscode.ExtensionContext): string[] {
  const declared = Object.keys(context.extension.packageJSON.contributes.configuration.properties);
  const names = declared.map((fullName) => fullName.slice(`${SECTION}.`.length));
  return names.filter((name) => !name.includes("."));
}

/** Returns the interpreter of the Python extension. A workspace can choose that, and so has to be trusted. */
export async function selectedPython(): Promise<string | undefined> {
  const extension = vscode.extensions.getExtension("ms-python.python");
  if (!extension || !vscode.workspace.isTrusted) return undefined;
  try {
    const { environments } = await extension.activate();
    const environment = await environments.resolveEnvironment(environments.getActiveEnvironmentPath());
    return environment?.executable.uri?.fsPath;
  } catch {
    // A failure of the other extension only means that the server is looked for elsewhere.
    return undefined;
  }
}
