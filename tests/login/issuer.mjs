// oidc-provider on loopback. Arguments: its node_modules, and a file for each request as JSON.
// A resource whose URL has "brief" gets tokens that last 6 s.
// One whose URL has "broker" gets JWTs, with the account's address.
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";

const [modules, journal] = process.argv.slice(2);
const { default: Provider } = await import(`${modules}/oidc-provider/lib/index.js`);
const server = createServer();
await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
const issuer = `http://127.0.0.1:${server.address().port}`;

const provider = new Provider(issuer, {
  clients: [
    {
      client_id: "by-hand",
      client_secret: "the-client's own secret/1234",
      application_type: "native",
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: ["http://localhost/callback"],
    },
    { client_id: "resource", client_secret: "resource", grant_types: [], response_types: [] },
  ],
  scopes: ["openid", "email", "offline_access", "read", "write"],
  pkce: { required: () => true },
  rotateRefreshToken: true,
  issueRefreshToken: () => true,
  expiresWithSession: () => false,
  ttl: { AccessToken: (_, token) => (token.aud.includes("brief") ? 6 : 3600) },
  extraTokenClaims: (_, token) =>
    token.aud.includes("broker") ? { email: `${token.accountId}@example.org` } : undefined,
  features: {
    registration: { enabled: true },
    revocation: { enabled: true },
    introspection: { enabled: true, allowedPolicy: () => true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) =>
        audience.includes("broker")
          ? { scope: "read flowseal:approve", audience, accessTokenFormat: "jwt" }
          : { scope: "read write", audience },
    },
  },
});
provider.use(async (context, next) => {
  await next();
  const { path, status, body, oidc } = context;
  const sent = { ...context.query, ...oidc?.body };
  const entry = { path, status, sent, authorization: context.get("authorization") };
  appendFileSync(journal, JSON.stringify({ ...entry, body: path === "/token" && body }) + "\n");
});
server.on("request", provider.callback());
console.log(`issuer ${issuer}`);
