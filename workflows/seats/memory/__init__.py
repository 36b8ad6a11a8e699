"""The `mj-memory` MCP server: past conversations, and notes on each project."""
