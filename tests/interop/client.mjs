// Usage: client.mjs SDK '[TOOL, ...]' COMMAND...  Prints what the TypeScript SDK sees of a server.
import { createRequire } from "node:module";

const [sdk, further, command, ...args] = process.argv.slice(2);
const require = createRequire(`${process.env.MODULES}/`);
const isOld = sdk === "sdk";
const from = (old, now) => require(`@modelcontextprotocol/${isOld ? old : now}`);
const { Client } = from("sdk/client/index.js", "client");
const { StdioClientTransport } = from("sdk/client/stdio.js", "client/stdio");

const client = new Client({ name: "test", version: "1" });
const seen = { updated: [], progress: [], errors: [], results: [] };
const updated = new Promise((resolve) => {
  client.fallbackNotificationHandler = async ({ method, params }) => {
    if (method === "notifications/resources/updated") resolve(seen.updated.push(params.uri));
  };
});
const transport = new StdioClientTransport({ command, args, env: process.env });
await client.connect(transport);
// The SDK drops progress that it reads together with the result.
const take = transport.onmessage;
transport.onmessage = (message, ...more) =>
  message.method === "notifications/progress"
    ? seen.progress.push(message.params.message)
    : take(message, ...more);
const call = (name, options) =>
  client.callTool({ name, arguments: {} }, ...(isOld ? [undefined, options] : [options]));

seen.instructions = client.getInstructions();
for (const kind of ["tools", "prompts", "resources", "resourceTemplates"]) {
  let cursor;
  seen[kind] = [];
  do {
    const page = await client[`list${kind[0].toUpperCase()}${kind.slice(1)}`](cursor && { cursor });
    seen[kind].push(...page[kind]);
    cursor = page.nextCursor;
  } while (cursor);
}
seen.results.push(await client.ping(), await call("sum"), await call("links"));
for (const uri of ["note://1", "page://owls", "made://linked", "made://embedded"])
  seen.results.push(await client.readResource({ uri }));
seen.results.push(await client.getPrompt({ name: "greet", arguments: { who: "Al" } }));
for (const ref of [
  { type: "ref/prompt", name: "greet" },
  { type: "ref/resource", uri: "page://{topic}" },
])
  seen.results.push(await client.complete({ ref, argument: { name: "who", value: "o" } }));
await client.subscribeResource({ uri: "note://1" });
await call("touch", { onprogress() {} });
await updated;
await client.unsubscribeResource({ uri: "note://1" });
await client.getPrompt({ name: "first" }).catch(({ code }) => seen.errors.push(code));
await client.readResource({ uri: "page://none" }).catch(({ code }) => seen.errors.push(code));
for (const name of JSON.parse(further)) if ((await call(name)).isError) throw new Error(name);
await client.close();
console.log(JSON.stringify(seen));
