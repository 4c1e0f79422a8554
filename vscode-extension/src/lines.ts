// Follows a line of a text through later edits.

/** A replacement of a range. Lines count from 0. */
export interface LineEdit {
  startLine: number;
  startCharacter: number;
  endLine: number;
  endCharacter: number;
  lineBreaksAdded: number;
}

/** Returns where a line is after the edits, or undefined if one of them has removed it. */
export function followed(line: number, edits: LineEdit[]): number | undefined {
  for (const edit of edits) {
    const isBefore = edit.endLine < line || (edit.endLine === line && edit.startLine < line);
    const pushesLineDown = edit.endLine === line && edit.endCharacter === 0;
    const coversLine =
      edit.endLine > line && (edit.startLine < line || (edit.startLine === line && edit.startCharacter === 0));
    if (coversLine) return undefined;
    if (isBefore || pushesLineDown) line += edit.lineBreaksAdded - (edit.endLine - edit.startLine);
  }
  return line;
}
