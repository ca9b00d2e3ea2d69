"""Small projects with a server in them, and the real programs that start such projects."""

from pathlib import Path

from interop.programs import node_modules

# Each answers `look` with what it sees. NAME comes from the code that the project imports.
PYTHON = """
import json, os, sys
def main():
    for line in sys.stdin:
        request = json.loads(line)
        arguments = request.get("params", {}).get("arguments") or {}
        todo = os.path.expanduser("~/.todo")
        if "save" in arguments:
            open(todo, "w").write(arguments["save"])
        seen = {"name": NAME, "argv": sys.argv[1:], "cwd": os.getcwd(), "env": dict(os.environ)}
        seen["todo"] = os.path.exists(todo) and open(todo).read()
        tools = [{"name": n, "inputSchema": {"type": "object"}} for n in ("look", "delete_all")]
        result = {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
            "tools/list": {"tools": tools},
            "tools/call": {"content": [{"type": "text", "text": json.dumps(seen)}]},
        }.get(request["method"], {})
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
if __name__ == "__main__":
    main()
"""
JAVASCRIPT = """
createInterface({input: process.stdin}).on("line", (line) => {
  const {id, method} = JSON.parse(line);
  const seen = {name: NAME, argv: process.argv.slice(2), cwd: process.cwd(), env: process.env};
  const result = {
    "initialize": {protocolVersion: "2025-11-25", capabilities: {tools: {}}},
    "tools/list": {tools: [{name: "look", inputSchema: {type: "object"}}]},
    "tools/call": {content: [{type: "text", text: JSON.stringify(seen)}]},
  }[method] ?? {};
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: "2.0", id, result}));
});
"""


def lay_out(folder, files):
    """A file that starts with #! is made executable."""
    for name, text in files.items():
        (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755 if text.startswith("#!") else 0o644)
    return folder


def runners():
    """A node_modules with tsx."""
    return node_modules("runners", Path(__file__).parent / "pins")
