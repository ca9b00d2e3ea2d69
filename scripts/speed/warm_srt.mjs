// Usage: node warm_srt.mjs PREFIX HOST. Runs each line of its input under sandbox-runtime's
// library, which is set up once, and prints the command's status.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { createInterface } from 'node:readline'

const [prefix, host] = process.argv.slice(2)
const { SandboxManager } = await import(
  `${prefix}/node_modules/@anthropic-ai/sandbox-runtime/dist/index.js`
)
await SandboxManager.initialize({
  network: { allowedDomains: [host], deniedDomains: [] },
  filesystem: { denyRead: [], allowWrite: [], denyWrite: [] },
})
for await (const command of createInterface({ input: process.stdin })) {
  const wrapped = await SandboxManager.wrapWithSandbox(command)
  const [status] = await once(spawn(wrapped, { shell: true, stdio: 'ignore' }), 'exit')
  console.log(String(status))
}
await SandboxManager.reset()
