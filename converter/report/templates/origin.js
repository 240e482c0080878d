// What a reader needs to repeat the run.

function originCard({ source, commit, files, command, omissions, folder, versions, platform, time }) {
  const file = ({ name, bytes, sha256 }) => box("", code(sha256), span("faint", ` ${name}, ${prefixed(bytes, "B")}`));
  const lacks = `It lacks ${omissions.join(" and ")}, which this run did not get as a file that the command takes.`;
  return card(
    "origin",
    "This run",
    facts([
      ["source", code(source)],
      ["commit", commit && code(commit)],
      ["SHA-256", files.length > 0 && paged(box(""), files, file, { size: 5 })],
      ["to repeat it", [commandLine(command), omissions.length > 0 && paragraph(lacks)]],
      ["in the folder", code(folder)],
      [
        "versions",
        Object.entries(versions)
          .map(([name, version]) => `${name} ${version}`)
          .join(", "),
      ],
      ["written", `${time}, on ${platform}`],
    ]),
  );
}
