# An example config. Copy it to ~/.config/mcphub/mcphub.yaml and check it with `mcphub doctor --probe`.
# docs/configuration.md explains every key. Edits apply while the hub runs.
version: 1

# `all` lists every tool in an agent's scope. `lazy` lists eight meta-tools and the pins, and the
# agent finds the rest by search.
expose: all
pin: [git, files__read_text_file]

# A result with more text than this is stored, and the agent gets a receipt to grep or page with.
response_budget: 16KB

servers:
  files:
    command: npx
    # A server runs in the directory of the agent that uses it, so `.` is that agent's project.
    args: [-y, "@modelcontextprotocol/server-filesystem", .]
    description: Project files
    tool_use_when:
      search_files: [find a file by name]

  git:
    command: uvx
    args: [mcp-server-git]
    tags: [code, history]

  wiki:
    url: https://mcp.deepwiki.com/mcp
    use_when: [understand a public repository]

  github:
    enabled: false # turn it on once GITHUB_TOKEN is set
    url: https://api.githubcopilot.com/mcp/
    headers:
      # Filled in from the agent's environment, or from that of `mcphub serve` for HTTP callers.
      # ${secret:github} would take it from the command below.
      Authorization: Bearer ${GITHUB_TOKEN}

  linear:
    enabled: false # turn it on, and run `mcphub login linear`
    url: https://mcp.linear.app/mcp

secrets:
  github:
    command: [gh, auth, token]

# Each agent launches `mcphub mcp serve --agent NAME`.
# For `servers` and `tools`, leaving the key out means all, and [] means none.
agents:
  coder:
    servers: [files, git, github]
    expose: lazy
  reader:
    tools: [files__read_text_file, files__search_files, git__log]
  reviewer:
    profile: readonly

# A profile is checked on every call. Bind an HTTP caller to one with
# `mcphub token create --name NAME --profile readonly`.
profiles:
  readonly:
    servers: [files, git, github]
    max_tier: read
    rate_limit: 120/m
    tools:
      allow: ["github:add_issue_comment"] # admitted although it writes
      deny: ["*:*secret*"]
