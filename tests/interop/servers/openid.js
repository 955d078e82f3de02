// A real OpenID provider that authenticates the account `ada` and grants consent without a prompt.
// It issues JWTs for any resource; those with the scope `short-lived` expire after two seconds.
import { createServer } from "node:http";
import Provider from "oidc-provider";

const server = createServer();
await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
const issuer = `http://127.0.0.1:${server.address().port}`;

const getTokenTtl = (_, token) => (token.scope?.includes("short-lived") ? 2 : 600);
const provider = new Provider(issuer, {
  clients: [
    {
      client_id: "service",
      client_secret: "secret",
      grant_types: ["client_credentials"],
      response_types: [],
      redirect_uris: [],
    },
  ],
  scopes: ["openid", "offline_access", "mcp", "short-lived"],
  extraTokenClaims: () => ({ groups: ["engineers"] }),
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
  ttl: { AccessToken: getTokenTtl, ClientCredentials: getTokenTtl },
  features: {
    clientCredentials: { enabled: true },
    devInteractions: { enabled: false },
    registration: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) => ({
        audience,
        scope: "mcp short-lived",
        accessTokenFormat: "jwt",
      }),
    },
  },
});

async function completeInteraction(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId: "ada", clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  grant.addResourceScope(params.resource, params.scope);
  const interactionResult = { login: { accountId: "ada" }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, interactionResult);
}

const handleOidcRequest = provider.callback();
server.on("request", (request, response) => {
  const handleRequest = request.url.startsWith("/interaction/") ? completeInteraction : handleOidcRequest;
  handleRequest(request, response);
});
console.log(`issuer is ${issuer}/`);
