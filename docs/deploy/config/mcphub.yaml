store: postgres://mcphub:${POSTGRES_PASSWORD}@postgres/mcphub
tls_terminated_by_proxy: true
# Add the name that clients use for the balancer, unless it is localhost.
allowed_hosts: []

servers:
  wiki:
    url: https://mcp.deepwiki.com/mcp
